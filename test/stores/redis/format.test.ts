import { expect } from 'chai';
import { withLock } from 'locked-transactional';
import { hostname } from 'node:os';
import { Mutex } from 'redis-semaphore';
import { advisoryLockId } from '../../../src/sql/key-hash';
import { takeGuards } from '../../../src/sql/mysql-sql';
import { scriptKeys } from '../../../src/stores/redis/layout';
import { ask, startSingle, until, useTopology } from '../../support/topologies';
import { failure, keysOf, mustNotRun, queued, useRig } from './rig';

// The literals here are those of docs/format.md. Another release relies on each of them.
describe('format version 1', () => {
  const redis = useTopology(startSingle);
  const rig = useRig();
  const tell = (command: string, ...args: (string | number)[]) => ask(redis.servers[0], command, ...args);
  const FOREIGN = 'AAAAAAAAAAAA:000000000007:10000|["web-1",42,"Stock.deduct"]';
  beforeEach(() => tell('FLUSHALL'));

  it('writes the lease', async () => {
    rig.open({ ...redis.spec, options: { prefix: 'shop:' } });
    const value = await withLock('stock:1', function deduct() {
      return tell('GET', 'mutex:shop:stock:1');
    });
    const [, who] = /^[\w-]{12}:000000000001:10000\|(.*)@\d{13}$/.exec(String(value))!;
    expect(JSON.parse(who)).to.deep.equal([hostname(), process.pid, 'deduct']);
  });

  it("queues behind another release's lease, and takes its grant", async () => {
    rig.open(redis.spec);
    await tell('SET', 'mutex:stock:1', `${FOREIGN}@1700000000000`);
    const { holder } = await failure(withLock({ key: 'stock:1', waitMs: 0 }, mustNotRun));
    expect(holder).to.include({ host: 'web-1', pid: 42, method: 'Stock.deduct' });
    const waiting = withLock({ key: 'stock:1', waitMs: 20_000 }, () => tell('GET', 'mutex:stock:1'));
    await until(async () => String(await tell('ZRANGE', 'mutex-queue:stock:1', 0, 0)).includes(':000000000002:'));
    const [ticket, place] = (await tell('ZRANGE', 'mutex-queue:stock:1', 0, 0, 'WITHSCORES')) as string[];
    const id = ticket.slice(0, 12);
    expect(Number(place) / 1000).to.be.closeTo(Date.now(), 5000);
    expect(Number(await tell('HGET', 'mutex-alive:stock:1', id))).to.be.closeTo(Date.now(), 600);
    expect(await tell('PTTL', 'mutex-queue:stock:1')).to.be.within(2000, 3000);
    await until(async () => String(await tell('PUBSUB', 'CHANNELS')) === `mutex-grant:${id}`);
    await tell('SET', 'mutex:stock:1', `${ticket}@1700000000001`, 'PX', 600);
    expect(await waiting).to.equal(`${ticket}@1700000000001`);
  });

  it("hands the lease to another release's ticket, for as long as a heartbeat whatever its leaseMs", async () => {
    const ticket = FOREIGN.replace(':10000|', ':50|');
    rig.open(redis.spec);
    const listener = rig.ioredis(redis.servers[0]);
    const message = new Promise((resolve) => listener.on('message', (_channel, text) => resolve(text)));
    await listener.subscribe('mutex-grant:AAAAAAAAAAAA');
    await withLock('stock:1', async () => {
      await tell('ZADD', 'mutex-queue:stock:1', 1700000000000000, ticket);
      await tell('HSET', 'mutex-alive:stock:1', 'AAAAAAAAAAAA', Date.now() + 60_000);
    });
    expect(await tell('PTTL', 'mutex:stock:1')).to.be.within(51, 600);
    expect(String(await message).split('@')[0]).to.equal(ticket);
  });

  it('posts what a holder waits for', async () => {
    rig.open(redis.spec);
    await tell('SET', 'mutex:y', 'another service');
    const call = withLock('x', () => withLock({ key: 'y', waitMs: 20_000 }, () => {}));
    await until(() => tell('EXISTS', 'mutex-waits:x'));
    expect(String(await tell('HGETALL', 'mutex-waits:x'))).to.match(/^\d{13}-[\da-f-]{36},\d+ y$/);
    expect(await tell('PTTL', 'mutex-waits:x')).to.be.within(1, 1000);
    await tell('DEL', 'mutex:y');
    await call;
    await until(async () => (await keysOf(redis.servers[0], 'mutex')).length === 0, 500);
  });

  it("excludes redis-semaphore's Mutex, and is excluded by it", async () => {
    rig.open(redis.spec);
    const mutex = new Mutex(rig.ioredis(redis.servers[0]), 'stock:1', { acquireAttemptsLimit: 1 });
    expect(await withLock('stock:1', () => mutex.tryAcquire())).to.equal(false);
    await mutex.acquire();
    const waiting = withLock({ key: 'stock:1', waitMs: 20_000 }, () => 'ran');
    await queued(redis.servers[0], 'stock:1', 1);
    await mutex.release();
    expect(await waiting).to.equal('ran');
  });

  it('spends one SET and one script on a free key', async () => {
    await rig.openProxied(redis.spec);
    // The first script on a connection goes in full, and the rig's own call may have come before this connection.
    await withLock('stock:1', () => {});
    await tell('CONFIG', 'RESETSTAT');
    await withLock('stock:1', () => {});
    const sent = String(await tell('INFO', 'commandstats')).match(/(?<=cmdstat_)(set|eval\w*):calls=\d+/g);
    expect(sent).to.have.members(['set:calls=1', 'evalsha:calls=1']);
  });

  it('tags the queue in a Cluster', () => {
    const keys = ['mutex:stock:1', 'mutex-queue:{19228}stock:1', 'mutex-alive:{19228}stock:1'];
    expect(scriptKeys('stock:1', '')).to.deep.equal(keys);
  });

  it('derives the guards', () => {
    expect(advisoryLockId('stock:1')).to.equal('-4741519451808633283');
    const digest = 'be32bd2e23576e3db580fe9114be0ef70f5d2690da1057d6a9a6e80aeae15155';
    expect(takeGuards({ keys: ['stock:1'], waitMs: 0, leaseMs: 1000 })).to.match(
      new RegExp(`GET_LOCK\\(SHA2\\(CONCAT\\(IFNULL\\(@\\w+, SPACE\\(0\\)\\), ':', '${digest}'\\), 256\\)`),
    );
  });
});
