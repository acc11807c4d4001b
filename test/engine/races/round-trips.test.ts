import { expect } from 'chai';
import { detach, semaphore, withLockedTransaction, withTransaction } from 'locked-transactional';
import { Client } from 'pg';
import { startUnsharedServer, type Server } from '../../support/servers';
import { openStack, uniqueKey, type Stack } from '../../support/stack';
import { Barrier } from '../../support/race';

describe('round trips on PostgreSQL', () => {
  const { query } = Client.prototype;
  let redis: Server;
  let stack: Stack;
  let sent: string[] = [];

  before(async function () {
    this.timeout(600_000); // The first use may install a server.
    redis = await startUnsharedServer('redis');
    stack = await openStack({ orm: 'typeorm', dialect: 'postgres', redis: redis.url });
    // A pool's first guard reads the server's settings.
    await withLockedTransaction(uniqueKey(), () => {});
    Client.prototype.query = function (statement, ...rest) {
      // An older pg does not know whether a new connection is in a transaction.
      const text = (statement.text ?? statement).replace(/^BEGIN; COMMIT; /, '');
      sent.push(text.endsWith('COMMIT') ? 'COMMIT' : text.split(/[ ;]/)[0]);
      return query.call(this, statement, ...rest);
    };
  });
  after(async () => {
    Client.prototype.query = query;
    await stack.close();
    await redis.stop();
  });
  beforeEach(() => (sent = []));

  const work = () => stack.query('VALUES (1)');

  async function redisCalls(load: () => Promise<unknown>): Promise<number> {
    await stack.redis!.config('RESETSTAT');
    await load();
    const counts = (await stack.redis!.info('commandstats')).matchAll(/cmdstat_(?:set|eval\w*):calls=(\d+)/g);
    return [...counts].reduce((sum, [, calls]) => sum + Number(calls), 0);
  }

  for (const isolation of [undefined, 'READ COMMITTED', 'SERIALIZABLE'] as const) {
    it(`are BEGIN and COMMIT, and two to Redis, at isolation ${isolation ?? 'by default'}`, async () => {
      expect(await redisCalls(() => withLockedTransaction({ key: uniqueKey(), isolation }, work))).to.equal(2);
      expect(sent).to.deep.equal(['START', 'VALUES', 'COMMIT']);
    });
  }

  it('are none for a key that is re-entered, and one for a key that is added', async () => {
    const [first, second] = [uniqueKey(), uniqueKey()];
    await withLockedTransaction(first, async () => {
      await withTransaction(() => withLockedTransaction(first, work));
      await withLockedTransaction(second, work);
    });
    expect(sent).to.deep.equal(['START', 'VALUES', 'SELECT', 'VALUES', 'COMMIT']);
  });

  it('are no more for calls that had to queue, and none while they wait', async () => {
    const key = uniqueKey();
    const barrier = new Barrier();
    const holder = withLockedTransaction(key, barrier.pass);
    await barrier.reached;
    let waiters: Promise<unknown>[] = [];
    const queue = async () =>
      (waiters = Array.from({ length: 50 }, () => withLockedTransaction({ key, waitMs: 30_000 }, work)));
    expect(await redisCalls(queue)).to.equal(0);
    barrier.open();
    await Promise.all([holder, ...waiters]);
    expect(sent).to.have.length(2 + 50 * 3);
  });

  it('are no more for a permit when all but one are taken', async () => {
    const key = semaphore(uniqueKey(), 8);
    const barriers = Array.from({ length: 8 }, () => new Barrier());
    const calls: Promise<unknown>[] = [];
    for (const barrier of barriers) {
      calls.push(withLockedTransaction(key, barrier.pass));
      await barrier.reached;
    }
    for (const barrier of barriers) barrier.open();
    await Promise.all(calls);
    expect(sent).to.deep.equal([...Array(8).fill('START'), ...Array(8).fill('COMMIT')]);
  });

  describe('during the turn of a process', () => {
    let now = 0;
    const realNow = performance.now;
    beforeEach(() => {
      now = performance.now();
      performance.now = () => now;
    });
    afterEach(() => (performance.now = realNow));

    /** Each call takes that long on the stopped clock. */
    const sell = (key: Parameters<typeof withLockedTransaction>[0], ms: number) =>
      withLockedTransaction(key, () => void (now += ms));
    const burst = (count: number, call: () => Promise<unknown>) => {
      const calls = Array.from({ length: count }, call);
      now += 1;
      return Promise.all(calls);
    };

    it('are two to Redis for the calls that were waiting before it, for up to 200 ms', async () => {
      const key = uniqueKey();
      expect(await redisCalls(() => burst(6, () => sell(key, 30)))).to.equal(2);
      expect(await redisCalls(() => burst(8, () => sell(key, 30)))).to.equal(4);
    });

    it('are two more for a call that came later, after 25 ms', async () => {
      const key = uniqueKey();
      const followUp = (ms: number) => async () => {
        let next!: Promise<unknown>;
        await withLockedTransaction(key, () => {
          next = detach(() => sell(key, 0));
          now += ms;
        });
        await next;
      };
      expect([await redisCalls(followUp(20)), await redisCalls(followUp(30))]).to.deep.equal([2, 4]);
    });

    it('are no more for five calls on a permit than for one', async () => {
      const key = semaphore(uniqueKey(), 1);
      const one = await redisCalls(() => sell(key, 1));
      expect(await redisCalls(() => burst(5, () => sell(key, 1)))).to.equal(one);
    });
  });

  it('are a SAVEPOINT for each member of a batch', async () => {
    const key = uniqueKey();
    await Promise.all(Array.from({ length: 2 }, () => withLockedTransaction({ key, batch: true }, async () => {})));
    expect(sent).to.deep.equal(['START', 'SAVEPOINT', 'SAVEPOINT', 'COMMIT']);
  });
});
