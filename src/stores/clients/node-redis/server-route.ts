import { serverAddress } from '../address';
import { commandOptions, type Route } from './route';
import type { Client } from './types';

export class ServerRoute implements Route {
  readonly kind = 'server';

  constructor(private readonly client: Client) {}

  get isOpen(): boolean {
    return this.client.isOpen;
  }

  /** Commands may wait for the first connection, as they do with ioredis. */
  get connected(): boolean {
    return this.client.isReady || !this.client.socketEpoch;
  }

  address(keyPrefix: string): string {
    const { socket = {}, database } = this.client.options ?? {};
    return serverAddress(socket, database, keyPrefix);
  }

  send(_key: string, args: string[]): Promise<unknown> {
    return this.client.sendCommand(args, commandOptions());
  }

  clientOf(): Client {
    return this.client;
  }

  nodeOf(): string {
    return '';
  }

  masters(): ReadonlyMap<string, Client> {
    return new Map([['', this.client]]);
  }

  findFailover(): void {}
}
