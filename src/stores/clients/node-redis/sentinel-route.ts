import { randomUUID } from 'node:crypto';
import { ignore } from '../../../support/promises';
import { sentinelAddress } from '../address';
import { isReply } from '../replies';
import { commandOptions, type Route } from './route';
import type { Client, Sentinel } from './types';

/**
 * Sends straight to the client that the Sentinel client has for its master. Its own `sendCommand` repeats a command
 * after a failover, behind later ones, so a request could land after its withdrawal and take a lease for nobody.
 */
export class SentinelRoute implements Route {
  readonly kind = 'sentinel';
  readonly connected = true;
  /** The client keeps its options private. Two stores with one id would re-enter each other's keys, so none is guessed. */
  private readonly name = randomUUID();
  private master: Client | undefined;
  private finding: Promise<Client> | undefined;

  constructor(private readonly sentinel: Sentinel) {}

  get isOpen(): boolean {
    return this.sentinel.isOpen;
  }

  address(keyPrefix: string): string {
    return sentinelAddress(this.name, undefined, keyPrefix);
  }

  send(_key: string, args: string[]): Promise<unknown> {
    const master = this.clientOf();
    const sendTo = (client: Client): Promise<unknown> => client.sendCommand(args, commandOptions());
    const answer = master ? sendTo(master) : this.find().then(sendTo);
    answer.catch((error: unknown) => {
      if (isReply(error, /^READONLY /)) this.find(error).catch(ignore);
    });
    return answer;
  }

  /** The Sentinel client closes the client of a master that has been replaced. */
  clientOf(): Client | undefined {
    return this.master?.isOpen && !this.finding ? this.master : undefined;
  }

  nodeOf(): string {
    return '';
  }

  masters(): ReadonlyMap<string, Client> {
    const master = this.clientOf();
    return new Map(master && [['', master]]);
  }

  /** Asking for a master that is not connected makes the client ask the sentinels. */
  findFailover(): void {
    if (!this.master?.isReady) this.find().catch(ignore);
  }

  /**
   * Commands that wait for the same search go out in their order. The client must see the `refusal` of a master that
   * has been demoted, which also makes it ask the sentinels.
   */
  private find(refusal?: Error): Promise<Client> {
    if (this.finding) return this.finding;
    if (!this.isOpen) return Promise.reject(new Error('The client is closed'));
    let tries = 0;
    const finding = this.sentinel._execute(false, (master) =>
      refusal && ++tries === 1 ? Promise.reject(refusal) : Promise.resolve(master),
    );
    const finish = (master: Client | undefined): void => {
      this.master = master;
      this.finding = undefined;
    };
    finding.then(finish, () => finish(undefined));
    return (this.finding = finding);
  }
}
