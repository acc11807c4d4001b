import { expect } from 'chai';
import type { LockOptions } from 'locked-transactional';
import type { Peer } from '../../support/peer';
import { uniqueKey } from '../../support/stack';
import * as topologies from '../../support/topologies';
import { keysOf, useRig } from '../redis/rig';
import { useNodeRedis, VERSIONS } from './libraries';

const { ask, until, useTopology } = topologies;
const STARTS = {
  server: topologies.startSingle,
  Sentinel: topologies.startSentinel,
  Cluster: topologies.startCluster,
  redlock: topologies.startRedlock,
};

type Mode = 'plain' | 'fair' | 'shared' | 'permit';
/** Those that hold the key together, and the one that they keep out. */
const CASES: [holders: Mode[], waiter: Mode][] = [
  [['plain'], 'plain'],
  [['fair'], 'fair'],
  [['shared', 'shared'], 'plain'],
  [['plain'], 'shared'],
  [['permit', 'permit'], 'permit'],
];

/** A lock with no guard, so that only Redis keeps processes apart. It stops at the barrier `name` while it holds. */
function lockIn(peer: Peer, name: string, mode: Mode, key: string, options: Partial<LockOptions> = {}) {
  return peer.run(
    ({ withLock, shared, semaphore, pause }, name, mode, plain, options) => {
      const key = mode === 'shared' ? shared(plain) : mode === 'permit' ? semaphore(plain, 2) : plain;
      const settings = { key, fair: mode === 'fair', waitMs: 20_000, onBusy: () => 'busy', ...options };
      return withLock(settings, async () => (name && (await pause(name)), 'ran'));
    },
    name,
    mode,
    key,
    options,
  );
}

for (const [kind, start] of Object.entries(STARTS)) {
  describe(`ioredis beside node-redis: ${kind}`, () => {
    useNodeRedis();
    const redis = useTopology(start);
    const rig = useRig();
    const masters = () => (kind === 'Sentinel' ? redis.servers.slice(0, 1) : redis.servers);
    const keysEverywhere = async (key: string) =>
      [...new Set((await Promise.all(masters().map((server) => keysOf(server, key)))).flat())].sort();
    const queued = (key: string) => until(async () => String(await keysEverywhere(key)).includes('-queue:'));

    async function expectKeptOut(
      [first, second]: Peer[],
      [holders, waiter]: (typeof CASES)[number],
      key = uniqueKey(),
    ) {
      const held = [];
      for (const [index, mode] of holders.entries()) {
        const peer = [first, second][index];
        held.push(lockIn(peer, 'holding', mode, key));
        await peer.reached('holding');
      }
      // The second process lets go of a shared key, so that only the other client can keep it out.
      if (holders[1] === 'shared') await (second.resume('holding'), held.pop());
      expect(await lockIn(second, '', waiter, key, { waitMs: 0 }), `${waiter} after ${holders}`).to.equal('busy');
      const waiting = lockIn(second, '', waiter, key);
      if (waiter !== 'permit') await queued(key);
      first.resume('holding');
      expect(await waiting).to.equal('ran');
      second.resume('holding');
      await Promise.all(held);
    }

    for (const library of VERSIONS) {
      const keyPrefix = library === 'node-redis' ? 'app:' : '';
      const peers = async () => {
        const spec = { ...redis.spec, client: { keyPrefix } };
        return [await rig.peer({ ...spec, library: 'ioredis' }), await rig.peer({ ...spec, library })];
      };

      it(`excludes ${library}, and is excluded by it, in every mode`, async () => {
        const [ioredis, nodeRedis] = await peers();
        for (const each of CASES) {
          await expectKeptOut([ioredis, nodeRedis], each);
          await expectKeptOut([nodeRedis, ioredis], each);
        }
      });

      it(`excludes ${library} from keys with empty braces`, async () => {
        const both = await peers();
        for (const label of ['{}a}', '{}{a}', '{}b}']) await expectKeptOut(both, CASES[0], uniqueKey(label));
      });

      it(`has the same keys and values as ${library}`, async () => {
        const both = await peers();
        const tag = kind === 'Cluster' ? (keyPrefix ? '{1513}' : '{19228}') : '';
        const names = [`mutex-alive:${tag}stock:1`, `mutex-queue:${tag}stock:1`, 'mutex:stock:1'];
        for (const [holder, waiter] of [both, [...both].reverse()]) {
          const held = lockIn(holder, 'holding', 'plain', 'stock:1');
          await holder.reached('holding');
          const waiting = lockIn(waiter, '', 'plain', 'stock:1');
          await queued('stock:1');
          expect(await keysEverywhere('stock:1')).to.deep.equal(names.map((name) => keyPrefix + name));
          const read = (server: { port: number }) => ask(server, 'GET', `${keyPrefix}mutex:stock:1`).catch(() => null);
          const value = (await Promise.all(masters().map(read))).find(Boolean);
          expect(value).to.match(RegExp(`^[\\w-]{12}:\\d{12}:10000\\|\\["[^"]+",${holder.pid},"[^"]*"\\]@\\d{13}$`));
          holder.resume('holding');
          await Promise.all([held, waiting]);
          await until(async () => (await keysEverywhere('stock:1')).length === 0);
        }
      });
    }
  });
}
