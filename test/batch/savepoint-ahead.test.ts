import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { Client } from 'pg';
import QueryStream from 'pg-query-stream';
import type { DataSource } from 'typeorm';
import { describeRaces, failureOf, increment, newCounter, queued, refuse, throughProxy } from '../support/race';
import type { Stack } from '../support/stack';

describeRaces("a member's SAVEPOINT", { dialects: ['postgres'], redis: false }, (stack) => {
  const { query } = Client.prototype;
  afterEach(() => (Client.prototype.query = query));

  it('fails the batch if it fails, and does not undo the member before', async () => {
    const key = await newCounter(stack);
    let savepoints = 0;
    Client.prototype.query = function (statement, ...rest) {
      const fails = statement === 'SAVEPOINT locked_transactional_1' && ++savepoints === 2;
      return query.call(this, fails ? 'SELECT 1 / 0' : statement, ...rest);
    };
    const calls = await queued(key, [() => stack.rows.update(key, 1), refuse]);
    const [first] = await Promise.allSettled(calls);
    expect(await stack.rows.read(key)).to.equal(first.status === 'fulfilled' ? 1 : 0);
  });

  it('lets a member that fails at its first statement roll back alone', async () => {
    const key = await newCounter(stack);
    const add = () => increment(stack, key);
    const results = await Promise.allSettled(await queued<unknown>(key, [add, () => stack.query('SELECT 1 / 0'), add]));
    expect(results.map(({ status }) => status)).to.deep.equal(['fulfilled', 'rejected', 'fulfilled']);
    expect(await stack.rows.read(key)).to.equal(2);
  });
});

describeRaces('a batch whose connection goes silent', { dialects: ['postgres'], redis: false }, (direct) => {
  it('gives its place in the pool to a query that waits', () =>
    throughProxy({ options: { ...direct.options, poolSize: 1 } } as Stack, async (stack, proxy) => {
      const key = await newCounter(stack);
      const silent = proxy.once('up', /SELECT 4242/, 'hold');
      const calls = await queued<unknown>(key, [async () => {}, () => stack.query('SELECT 4242')], { timeoutMs: 300 });
      await silent;
      const waiting = stack.rows.read(key);
      await Promise.all(calls.map(failureOf));
      expect(await waiting).to.equal(0);
      proxy.reset();
    }));
});

describeRaces("a member's first statement", { dialects: ['postgres'], orm: 'typeorm', redis: false }, (stack) => {
  const connection = () => (stack as Stack & { dataSource: DataSource }).dataSource.manager.queryRunner!.connect();

  it('goes in one write with its SAVEPOINT, and leaves the client as it was', async () => {
    const key = await newCounter(stack);
    await withLockedTransaction(key, () => {});
    const member = async () => {
      const client = await connection();
      const { stream } = client.connection;
      const heldBack = stream.writableLength;
      const written = stream.bytesWritten;
      const answer = client.query('SELECT 1');
      const sentTogether = heldBack > 0 && stream.bytesWritten > written && stream.writableCorked === 0;
      await answer;
      return [sentTogether, Object.hasOwn(client, 'query')];
    };
    // An older pg is left to queue.
    const expected = ['_queryQueue' in new Client(), false];
    expect(await Promise.all(await queued(key, [member, member]))).to.deep.equal([expected, expected]);
  });

  it('may be followed by a cursor', async () => {
    const member = async () => {
      const client = await connection();
      const queries = [client.query('SELECT 1 AS one'), client.query(new QueryStream('SELECT 2 AS two')).toArray()];
      const [first, second] = await Promise.all(queries);
      return [...first.rows, ...second];
    };
    const results = await Promise.all(await queued(await newCounter(stack), [member, member]));
    expect(results).to.deep.equal(Array(2).fill([{ one: 1 }, { two: 2 }]));
  });

  it('may be a cursor', async () => {
    const member = async () => (await connection()).query(new QueryStream('SELECT 1 AS one')).toArray();
    const results = await Promise.all(await queued(await newCounter(stack), [member, member]));
    expect(results).to.deep.equal(Array(2).fill([{ one: 1 }]));
  });
});
