import { expect } from 'chai';
import { slotOf } from '../../src/stores/redis/slots';
import { ask, hold } from '../modes/support';
import { startPeer, type Peer } from '../support/peer';
import { databaseUrl, uniqueKey } from '../support/stack';
import { ask as send, startCluster, startRedlock, startSingle, useTopology } from '../support/topologies';
import { bin, cli, leaseMs, list, untilListed } from './support';

const prefix = '[a]*\\:';
const keyPrefix = 'app?[x]:';
const waitMs = 30_000;

/** For each third of a Cluster's slots, a key that lies in it. One looks like the tag of a queue. */
function spreadKeys(): string[] {
  const thirdOf = (key: string): number => Math.floor((slotOf(`${keyPrefix}mutex:${prefix}${key}`) * 3) / 16384);
  const candidates = Array.from({ length: 100 }, (_, index) => uniqueKey(index === 0 ? '{7}' : 'key'));
  return [0, 1, 2].map((third) => candidates.find((key) => thirdOf(key) === third)!);
}

describe('the command on each kind of Redis', () => {
  let peers: Peer[] = [];
  let database: string;
  before(async function () {
    this.timeout(600_000);
    database = await databaseUrl('postgres');
    const options = { orm: 'typeorm', dialect: 'postgres', url: database } as const;
    peers = [await startPeer(options), await startPeer(options)];
  });
  after(() => Promise.all(peers.map((peer) => peer.kill())));

  for (const [kind, start] of Object.entries({ server: startSingle, cluster: startCluster, redlock: startRedlock })) {
    describe(kind, () => {
      const topology = useTopology(start);
      let redisOnly: string[];
      let args: string[];
      before(async () => {
        const spec = { ...topology.spec, client: { keyPrefix }, options: { prefix } };
        for (const peer of peers)
          await peer.run(({ require, database }, spec) => void require('./topologies').openStore(database, spec), spec);
        redisOnly = topology.servers.slice(0, kind === 'redlock' ? 3 : 1).flatMap(({ url }) => ['--redis', url]);
        redisOnly.push('--prefix', prefix, '--key-prefix', keyPrefix, ...(kind === 'cluster' ? ['--cluster'] : []));
        args = [...redisOnly, '--database', database];
      });

      it('lists and evicts locks, sharers and permits, under prefixes with glob characters', async () => {
        const keys = spreadKeys();
        for (const [index, as] of ([undefined, 'shared', 2] as const).entries()) {
          const key = keys[index];
          const holders = [await hold(peers[0], { key, as, leaseMs })];
          if (as) holders.push(await hold(peers[0], { key, as, leaseMs }));
          const waiter = ask(peers[1], { key, as: as === 2 ? as : undefined, waitMs });
          const report = await untilListed(args, (each) => each.key === key && each.waiters.length);
          expect(report.mode).to.equal(['exclusive', 'shared', 'semaphore'][index]);
          expect(report.sessions).to.have.length(holders.length);
          expect(report.holders.map(({ pid }) => pid)).to.deep.equal(holders.map(() => peers[0].pid));
          expect(report.waiters.map(({ pid }) => pid)).to.deep.equal([peers[1].pid]);
          expect(report.waiters[0].waitedMs).to.be.within(0, waitMs);
          expect(await list([...redisOnly, '--prefix', '*'])).to.deep.equal([]);
          const { code, stderr } = await cli(['evict', key, '--yes', ...args, ...(as === 2 ? ['--permits', '2'] : [])]);
          expect(code, stderr).to.equal(0);
          for (const holder of holders) expect(await holder.finish()).to.equal('LockLostError');
          expect(await waiter.finish()).to.equal('done');
        }
      });

      it('lists and evicts with node-redis alone', async () => {
        const key = uniqueKey();
        const holder = await hold(peers[0], { key, leaseMs });
        const waiter = ask(peers[1], { key, waitMs });
        await untilListed(args, (each) => each.key === key && each.waiters.length);
        const hidden = 'ioredis,iovalkey';
        const listed = await bin(['locks', ...redisOnly], { hidden });
        expect(listed.stdout, listed.stderr).to.match(RegExp(`holds.* ${peers[0].pid} .*\\nwaits.* ${peers[1].pid} `));
        const { code, stderr } = await bin(['evict', key, '--yes', ...args], { hidden });
        expect([code, await holder.finish(), await waiter.finish()], stderr).to.deep.equal([
          0,
          'LockLostError',
          'done',
        ]);
      });

      if (kind === 'server') {
        it("shows another library's lease, and neither a dead waiter nor a key of another type", async () => {
          const [server] = topology.servers;
          await send(server, 'SET', 'mutex:theirs', 'token');
          await send(server, 'ZADD', 'mutex-queue:theirs', 1, 'AAAAAAAAAAAA:000000000007:10000|["web-1",42,"dead"]');
          await send(server, 'HSET', 'mutex-alive:theirs', 'AAAAAAAAAAAA', 1);
          await send(server, 'HSET', 'mutex:alien', 'field', 1);
          const [report, ...others] = await list(['--redis', server.url]);
          expect([report.key, report.waiters, others]).to.deep.equal(['theirs', [], []]);
          expect(report.holders).to.deep.equal([{ host: '', pid: 0, method: '(unknown)', heldMs: 0, session: null }]);
          expect((await cli(['evict', 'theirs', '--redis', server.url], { answer: () => 'y\n' })).code).to.equal(0);
          expect(await send(server, 'EXISTS', 'mutex:theirs')).to.equal(0);
        });
      }

      if (kind === 'cluster') {
        it('refuses to list one node as if it were all', async () => {
          const { code, stderr } = await cli(['locks', '--redis', topology.servers[0].url]);
          expect(code).to.equal(1);
          expect(stderr).to.include('Add --cluster');
        });
      }

      if (kind === 'redlock') {
        it('bears the loss of one server, and not of two', async () => {
          const key = uniqueKey();
          const holder = await hold(peers[0], { key });
          await topology.servers[0].kill();
          expect((await cli(['locks', ...args])).stdout)
            .to.include(key)
            .and.include('is left out');
          expect((await cli(['evict', key, '--yes', ...args])).code).to.equal(0);
          expect(await holder.finish()).to.equal('LockLostError');
          await topology.servers[1].kill();
          const { code, stderr } = await cli(['locks', ...args]);
          expect(code).to.equal(1);
          expect(stderr).to.include('needs 2 servers');
        });
      }
    });
  }
});
