import { ignore } from '../../../support/promises';
import { slotOf, tagFor } from '../../redis/slots';
import { clusterAddress } from '../address';
import { commandOptions, type Route } from './route';
import type { Client, Cluster } from './types';

export class ClusterRoute implements Route {
  readonly kind = 'cluster';

  constructor(private readonly cluster: Cluster) {}

  get isOpen(): boolean {
    return this.cluster.isOpen;
  }

  get connected(): boolean {
    return this.cluster.masters.length > 0;
  }

  address(keyPrefix: string): string {
    const nodes = this.cluster._options.rootNodes.map(({ url, socket }) => url ?? socket ?? {});
    return clusterAddress(nodes, keyPrefix);
  }

  send(key: string, args: string[]): Promise<unknown> {
    // The slot function of version 5 errs on keys like `{}a}`.
    const routingKey = key.includes('{}') ? String(tagFor(slotOf(key))) : key;
    return this.cluster.sendCommand(routingKey, false, args, commandOptions());
  }

  clientOf(key: string): Client | undefined {
    return this.cluster.slots[slotOf(key)]?.master.client;
  }

  nodeOf(key: string): string {
    return this.cluster.slots[slotOf(key)]?.master.address ?? '';
  }

  masters(): ReadonlyMap<string, Client> {
    return new Map(this.cluster.masters.flatMap(({ address, client }) => (client ? [[address, client]] : [])));
  }

  /** The client reads the slots again after a MOVED, which a silent node never sends. */
  findFailover(node: string): void {
    this.informant(node)
      .then((startWith) => this.cluster._slots.rediscover(startWith))
      .catch(ignore);
  }

  /** A node that answers, if possible: a search that starts at a silent one would hold up every later search. */
  private async informant(silent: string): Promise<Pick<Client, 'options'>> {
    const others = [...this.masters()].filter(([address, client]) => address !== silent && client.isReady);
    const answers = others.map(([, client]) =>
      client.sendCommand(['CLUSTER', 'INFO'], commandOptions()).then(() => client),
    );
    if (answers.length > 0) return Promise.any(answers);
    const roots = this.cluster._options.rootNodes.filter(
      ({ url, socket }) => (url ? new URL(url).host : `${socket?.host}:${socket?.port}`) !== silent,
    );
    const root = roots[Math.floor(Math.random() * roots.length)];
    if (!root) throw new Error('The Cluster client knows no other node.');
    return { options: root };
  }
}
