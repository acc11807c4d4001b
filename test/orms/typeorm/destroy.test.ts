import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { withLock, withLockedTransaction } from 'locked-transactional';
import type { DataSource } from 'typeorm';
import { dataSourceOf } from '../../engine/invariant/support/own-connection';
import { answerTo } from '../../support/faults/scene';
import { startPeer } from '../../support/peer';
import { refuse, until } from '../../support/race';
import { openStack, uniqueKey, useStack } from '../../support/stack';

describe('a DataSource that is destroyed under an open transaction', () => {
  const stack = useStack({ orm: 'typeorm', dialect: 'postgres' });

  // In another process, since the failure is a loop that never yields.
  it('lets the transaction commit first', async () => {
    const peer = await startPeer(stack.options);
    const id = uniqueKey();
    try {
      await peer.run(async (context, id) => {
        const { dataSource } = context as unknown as { dataSource: DataSource };
        let destroyed;
        await context.withLockedTransaction(id, async () => {
          destroyed = dataSource.destroy();
          await context.rows.insert(id, 1);
        });
        await destroyed;
      }, id);
    } finally {
      await peer.kill();
    }
    expect(await stack.rows.read(id)).to.equal(1);
  });

  it('gives no connection to two calls that wait for the pool', async () => {
    const small = await openStack({ ...stack.options, poolSize: 1 });
    const dataSource = dataSourceOf(small);
    const pool = (dataSource.driver as unknown as { master: { waitingCount: number } }).master;
    const ids = [uniqueKey(), uniqueKey()];
    const job = answerTo(withLock({ key: uniqueKey(), guard: false }, () => small.query('SELECT pg_sleep(0.2)')));
    await sleep(20);
    const write = (id: string) =>
      sleep(50)
        .then(() => small.rows.insert(id, 1))
        .then(refuse);
    const calls = ids.map((id) => answerTo(withLockedTransaction({ key: id, waitMs: 500 }, () => write(id))));
    await until('both wait for the pool', () => pool.waitingCount === 2);
    await Promise.all([dataSource.destroy(), job, ...calls]);
    await small.handle.close();
    expect(await Promise.all(ids.map((id) => stack.rows.read(id)))).to.deep.equal([undefined, undefined]);
  });
});
