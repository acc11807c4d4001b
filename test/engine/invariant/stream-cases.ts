import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import type { DataSource } from 'typeorm';
import { Counter } from '../../support/backends/typeorm';
import { answerTo } from '../../support/faults/scene';
import { increment, incrementIn, newCounter, queued, refuse } from '../../support/race';
import { uniqueKey, type Target } from '../../support/stack';
import { loseDeadlock } from './support/failures';
import { NEW, prepareSale, type Scene } from './support/scene';
import { MANY_ROWS } from './support/streams';

export function streamCases(scene: Scene, { dialect }: Target): void {
  const { stack, peer } = scene;
  const dataSource = () => (stack as unknown as { dataSource: DataSource }).dataSource;
  const stream = (sql: string) => dataSource().manager.queryRunner!.stream(sql);

  describe("TypeORM's streams", () => {
    it('commits a REQUIRES_NEW child while its parent is streaming rows', async () => {
      const key = uniqueKey();
      const ids = Array.from({ length: 500 }, (_, index) => `${key}:row ${index}`);
      await stack.query(`INSERT INTO counter VALUES ${ids.map((id) => `('${id}', 0)`)}`);
      const stored: unknown[] = [];
      await withLockedTransaction(key, async () => {
        const rows = dataSource().createQueryBuilder(Counter, 'counter').whereInIds(ids);
        let read = 0;
        for await (const row of await rows.stream()) {
          if (read++ % 200 > 0) continue;
          const id = `${row.counter_id}:progress`;
          await withTransaction(NEW, () => stack.rows.insert(id, read));
          stored.push(await scene.outsider.value(`SELECT value FROM counter WHERE id = '${id}'`));
        }
      });
      expect(stored).to.deep.equal([1, 201, 401]);
    });

    it('stores nothing of a child whose streaming parent has lost its session', async () => {
      const key = await newCounter(stack);
      let child: string | undefined;
      const parent = async () => {
        const sell = await prepareSale(stack, key);
        const [{ id }] = await stack.query(
          `SELECT ${dialect === 'postgres' ? 'pg_backend_pid' : 'CONNECTION_ID'}() AS id`,
        );
        const rows = (await stream(MANY_ROWS)).on('error', () => {});
        await rows[Symbol.asyncIterator]().next();
        await scene.outsider.run(dialect === 'postgres' ? `SELECT pg_terminate_backend(${id})` : `KILL ${id}`);
        await stack.redis?.del(`mutex:${key}`);
        await incrementIn(peer, key);
        child = await answerTo(withTransaction(NEW, sell));
      };
      let method!: Promise<void>;
      const answer = await answerTo(withLockedTransaction(key, () => (method = parent())));
      await method;
      expect([answer, child, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 'LockLostError', 1]);
    });

    it('lets a savepoint and a member of a batch roll back past one that nobody reads', async () => {
      const key = await newCounter(stack);
      const abandon = () => stream(MANY_ROWS).then(refuse);
      const nested = () =>
        answerTo(withTransaction({ propagation: 'NESTED' }, abandon)).then(() => increment(stack, key));
      const members = await queued<unknown>(key, [nested, abandon, () => increment(stack, key)]);
      expect(await Promise.all(members.map(answerTo))).to.deep.equal(['done', 'Error', 'done']);
      expect(await stack.rows.read(key)).to.equal(2);
    });

    if (dialect === 'postgres') return;
    it("does not hide InnoDB's rollback, if the method catches its error", async () => {
      const key = await newCounter(stack);
      let locked = 0;
      const lockRow = async (id: string) =>
        locked++ === 0
          ? stack.rows.update(id, 1)
          : (await stream(`SELECT * FROM counter WHERE id = '${id}' FOR UPDATE`)).toArray();
      const call = withLockedTransaction(key, async () => {
        await increment(stack, key);
        await loseDeadlock(scene.outsider, lockRow);
      });
      expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['UnexpectedRollbackError', 0]);
    });
  });
}
