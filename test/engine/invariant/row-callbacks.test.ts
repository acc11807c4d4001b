import { Writable, type Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { expect } from 'chai';
import { current, detach, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { Query, type Pool, type PoolClient } from 'pg';
import QueryStream from 'pg-query-stream';
import type { DataSource } from 'typeorm';
import {
  Barrier,
  describeRaces,
  failureOf,
  increment,
  incrementIn,
  isBusyFor,
  newCounter,
  refuse,
  SERVERS,
} from '../../support/race';
import type { Peer } from '../../support/peer';
import type { Stack } from '../../support/stack';

type Each = (row: { value: number }) => Promise<unknown>;

const select = (key: string) => `SELECT value FROM counter WHERE id = '${key}'`;

const READERS: Record<string, (rows: Readable, each: Each) => Promise<unknown>> = {
  'a pipeline': (rows, each) =>
    pipeline(rows, new Writable({ objectMode: true, write: (row, _, next) => each(row).then(() => next(), next) })),
  'a data listener': (rows, each) => new Promise((resolve) => rows.on('data', (row) => resolve(each(row)))),
  'an end listener': (rows, each) =>
    new Promise((resolve) => rows.on('end', () => resolve(each({ value: 0 }))).resume()),
};

/** The holder is evicted after its read, and another process then writes before the callback does. */
async function expectLateWriteRefused(stack: Stack, peer: Peer, hold: (key: string, each: Each) => Promise<unknown>) {
  const key = await newCounter(stack);
  const barrier = new Barrier();
  let written: Promise<unknown> | undefined;
  const call = failureOf(
    hold(key, ({ value }) => (written = barrier.pass().then(() => stack.rows.update(key, value + 1)))),
  );
  await barrier.reached;
  await stack.handle.evict(key);
  await incrementIn(peer, key).then(() => incrementIn(peer, key));
  barrier.open();
  expect((await failureOf(written!)).name).to.be.oneOf(['LockLostError', 'TransactionEndedError']);
  expect([(await call).name, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 2]);
}

describeRaces("a stream's callbacks", { dialects: SERVERS, orm: 'typeorm', redis: false }, (stack, peer) => {
  const source = () => (stack as Stack & { dataSource: DataSource }).dataSource;
  const open = (key: string) =>
    source()
      .createQueryBuilder()
      .select('c.value', 'value')
      .from('counter', 'c')
      .where('c.id = :key', { key })
      .stream();

  for (const [reader, read] of Object.entries(READERS)) {
    it(`are part of the locked transaction, in ${reader}`, async () => {
      const key = await newCounter(stack);
      const reenter = () => withLockedTransaction({ key, waitMs: 0 }, () => increment(stack, key));
      await withLockedTransaction(key, async () => read(await open(key), reenter));
      await failureOf(
        withLockedTransaction(key, async () => read(await open(key), () => increment(stack, key)).then(refuse)),
      );
      expect(await stack.rows.read(key)).to.equal(1);
    });

    it(`store nothing after the key is lost, in ${reader}`, async () => {
      await expectLateWriteRefused(stack, peer, (key, each) =>
        withLockedTransaction(key, async () => read(await open(key), each)),
      );
      await expectLateWriteRefused(stack, peer, (key, each) =>
        withLock({ key, guard: true }, async () => read(await open(key), each)),
      );
    });
  }

  it('start children that keep the key', async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    let child: Promise<unknown> | undefined;
    const startChild = () => (
      (child = withTransaction({ propagation: 'REQUIRES_NEW' }, barrier.pass)),
      barrier.reached
    );
    await withLockedTransaction(key, async () => READERS['a pipeline'](await open(key), startChild));
    const busy = await isBusyFor(peer, key);
    barrier.open();
    await child;
    expect(busy).to.equal(true);
  });

  it("have their reader's keys, whoever has opened the stream", async () => {
    const key = await newCounter(stack);
    const keysIn = async (rows: Readable) => {
      let keys: unknown;
      await READERS['a pipeline'](rows, async () => (keys = current()?.keys));
      return keys;
    };
    const early = await open(key);
    expect(await withLockedTransaction(key, () => keysIn(early))).to.deep.equal([key]);
    const detached = () => open(key).then((rows) => detach(() => keysIn(rows)));
    expect(await withLockedTransaction(key, detached)).to.equal(undefined);
  });
});

describeRaces(
  "the callbacks of a user's client",
  { dialects: ['postgres'], orm: 'pg', redis: false },
  (stack, peer) => {
    const ways: Record<string, (client: PoolClient, sql: string, each: Each) => Promise<unknown>> = {
      'a stream': (client, sql, each) => READERS['a pipeline'](client.query(new QueryStream(sql)), each),
      'a cursor': (client, sql, each) =>
        new Promise((resolve) => client.query(new QueryStream(sql).cursor).read(9, (_, [row]) => resolve(each(row)))),
      'the rows of a Query': (client, sql, each) =>
        new Promise((resolve) => client.query(new Query(sql)).on('row', (row) => resolve(each(row)))),
      'the callback of a Query': (client, sql, each) =>
        new Promise((resolve) => client.query(new Query(sql, (_, { rows }) => resolve(each(rows[0]))))),
    };

    for (const [way, read] of Object.entries(ways)) {
      it(`store nothing after the key is lost, in ${way}`, () =>
        expectLateWriteRefused(stack, peer, (key, each) =>
          withLock({ key, guard: true }, async () => {
            const client = await (stack as Stack & { pool: Pool }).pool.connect();
            await read(client, select(key), each).finally(() => client.release());
          }),
        ));
    }
  },
);
