// Releases that run side by side exclude each other only while these literals hold. Never update one to match the code.
import { once } from 'node:events';
import { hostname } from 'node:os';
import { expect } from 'chai';
import { configure, withLock, withLockedTransaction } from 'locked-transactional';
import { redisLocks } from 'locked-transactional/redis';
import { keyDigest } from '../../src/sql/key-hash';
import { scriptKeys, waitsKey } from '../../src/stores/redis/layout';
import { describeStack, targets, uniqueKey, useStack } from '../support/stack';
import { failureOf, refuse, until } from '../support/embedded';

/** SHA-256 of the key's UTF-8, and its first eight bytes as a signed big-endian number. */
const GUARDS = [
  ['stock:42', 'a6aac0970079d7af15bb8c322b34b7fe9d43417b594432648339db3bcf8f5c97', '-6437120962592122961'],
  ['在庫:一', '9de570820b319fb02cd3b8819f78ea92aeb810f89c64675cc6e08fed6b4711d4', '-7069120336252264528'],
];

describe('format: names', () => {
  it('hashes a key', () => {
    for (const [key, digest] of GUARDS) expect(keyDigest(key).toString('hex')).to.equal(digest);
  });

  it('names the Redis keys of a lock', () => {
    expect([...scriptKeys('stock:42', undefined), waitsKey('stock:42')]).to.deep.equal([
      'mutex:stock:42',
      'mutex-queue:stock:42',
      'mutex-alive:stock:42',
      'mutex-waits:stock:42',
    ]);
  });

  it("tags them in a Cluster with the least number that shares the lease's slot", () => {
    expect(scriptKeys('stock:42', '')).to.deep.equal([
      'mutex:stock:42',
      'mutex-queue:{4877}stock:42',
      'mutex-alive:{4877}stock:42',
    ]);
  });
});

for (const target of targets.filter(({ dialect }) => !dialect.startsWith('sql'))) {
  describe(`format: the guard of ${describeStack(target)}`, () => {
    const stack = useStack(target);

    for (const [key, digest, id] of GUARDS) {
      const held =
        target.dialect === 'postgres'
          ? `SELECT 1 AS one FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND mode = 'ExclusiveLock'
               AND pid = pg_backend_pid() AND (classid::int8 << 32 | objid::int8) = ${id}`
          : `SELECT 1 AS one FROM DUAL WHERE IS_USED_LOCK(SHA2(CONCAT(DATABASE(), ':${digest}'), 256)) = CONNECTION_ID()`;

      it(`takes the known lock for ${key}`, async () => {
        expect(await withLockedTransaction(key, () => stack.query(held))).to.have.length(1);
        expect(await withLockedTransaction('another', () => stack.query(held))).to.have.length(0);
      });
    }
  });
}

describe('format: Redis', () => {
  const stack = useStack({ orm: 'typeorm', dialect: 'sqljs', redis: true });
  const OTHER_TICKET = 'other:000000000001:5000|["web-2",4242,"Shop.buy"]';
  const redis = () => stack.redis!;
  const serverTime = async () => (await redis().time())[0] * 1000;

  function expectTicket(ticket: string, leaseMs: number, method: string): void {
    const [head, who] = ticket.split('|');
    expect(head).to.match(new RegExp(`^[^:]+:\\d{12}:${leaseMs}$`));
    expect(who).to.equal(`["${hostname()}",${process.pid},"${method}"]`);
  }

  it('holds mutex:<key> for ten seconds, with a value that says who and since when, and leaves nothing', async () => {
    const key = uniqueKey();
    const before = Date.now();
    await withLock(key, async function restock() {
      const [ticket, since] = (await redis().get(`mutex:${key}`))!.split('@');
      expectTicket(ticket, 10000, 'restock');
      expect(Number(since)).to.be.within(before, Date.now());
      expect(await redis().pttl(`mutex:${key}`)).to.be.within(5000, 10000);
      expect(await redis().keys(`*${key}*`)).to.deep.equal([`mutex:${key}`]);
    });
    expect(await redis().keys(`*${key}*`)).to.deep.equal([]);
  });

  it("reads the holder out of another process's lease", async () => {
    const key = uniqueKey();
    await redis().set(`mutex:${key}`, `${OTHER_TICKET}@${Date.now() - 60_000}`, 'PX', 30_000);
    const { holder } = await failureOf(withLock({ key, waitMs: 0 }, refuse));
    expect(holder).to.include({ host: 'web-2', pid: 4242, method: 'Shop.buy' });
    expect(holder).to.have.property('heldMs').at.least(60_000);
  });

  it("hands the lease to another process's ticket, and publishes its value on that process's channel", async () => {
    const key = uniqueKey();
    const subscriber = redis().duplicate();
    try {
      await subscriber.subscribe('mutex-grant:other');
      const message = once(subscriber, 'message');
      await withLock(key, async () => {
        await redis().zadd(`mutex-queue:${key}`, 1, OTHER_TICKET);
        await redis().hset(`mutex-alive:${key}`, 'other', (await serverTime()) + 60_000);
      });
      const [, value] = await message;
      expect(value.replace(/@\d{13}$/, '@<time>')).to.equal(`${OTHER_TICKET}@<time>`);
      expect(await redis().pttl(`mutex:${key}`)).to.be.at.most(600);
    } finally {
      subscriber.disconnect();
    }
  });

  it('queues a ticket, shows that it is alive, listens on its channel, and takes a lease that is handed to it', async () => {
    const key = uniqueKey();
    await redis().set(`mutex:${key}`, `${OTHER_TICKET}@${Date.now()}`, 'PX', 30_000);
    const waiter = withLock({ key, leaseMs: 20_000, waitMs: 30_000 }, function restock() {
      return redis().get(`mutex:${key}`);
    });
    await until('the ticket is queued', () => redis().zcard(`mutex-queue:${key}`));
    const [ticket] = await redis().zrange(`mutex-queue:${key}`, '0', '0');
    const [processId] = ticket.split(':');
    expectTicket(ticket, 20000, 'restock');
    const [place, now] = [await redis().zscore(`mutex-queue:${key}`, ticket), await serverTime()];
    expect(Number(place), 'microseconds').to.be.closeTo(now * 1000, 30e6);
    expect(Number(await redis().hget(`mutex-alive:${key}`, processId)), 'milliseconds').to.be.closeTo(now, 30e3);
    const channel = `mutex-grant:${processId}`;
    await until('it listens', async () => (await redis().pubsub('CHANNELS', channel)).length);

    const value = `${ticket}@${now}`;
    await redis()
      .multi()
      .del(`mutex-queue:${key}`)
      .set(`mutex:${key}`, value, 'PX', 30_000)
      .publish(channel, value)
      .exec();
    expect(await waiter).to.equal(value);
  });

  it('puts a prefix between mutex: and the key', async () => {
    const key = uniqueKey();
    const handle = configure({
      name: 'shop',
      database: stack.database,
      locks: redisLocks(redis(), { prefix: 'shop:' }),
    });
    const names = await withLock({ key, database: 'shop' }, () => redis().keys(`*${key}*`)).finally(handle.close);
    expect(names).to.deep.equal([`mutex:shop:${key}`]);
  });
});
