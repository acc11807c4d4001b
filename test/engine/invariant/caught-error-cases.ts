import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { DataSource } from 'typeorm';
import { answerTo } from '../../support/faults/scene';
import { failureOf, newCounter, refuse } from '../../support/race';
import type { Target } from '../../support/stack';
import { failuresOn, insertTwice } from './support/failures';
import { CHILDREN, prepareSale, type Rival, type Scene } from './support/scene';

/** PostgreSQL drops a transaction's locks at these errors, although the method goes on. */
export function caughtErrorCases(scene: Scene, { orm, dialect }: Target): void {
  const { stack } = scene;

  describe('a method that catches an error', () => {
    for (const [name, fail] of Object.entries(failuresOn(dialect))) {
      for (const propagation of CHILDREN) {
        it(`keeps the rival out after ${name}, and its ${propagation} child stores its write`, async () => {
          const key = await newCounter(stack);
          let rival!: Rival;
          let child: string | undefined;
          const parent = await answerTo(
            withLockedTransaction(key, async () => {
              const write = await prepareSale(stack, key);
              await fail(scene);
              rival = await scene.challenge(key);
              child = await answerTo(withTransaction({ propagation }, write));
            }),
          );
          expect(parent).to.be.oneOf(['done', 'UnexpectedRollbackError']);
          expect(child).to.equal('done');
          await rival.expectKeptOut();
        });
      }
    }
  });

  describe('a key that is first taken in a savepoint', () => {
    const NESTED = { propagation: 'NESTED' } as const;
    /** Each runs the work in a savepoint, and rolls back to that. */
    const blocks: Record<string, (work: () => Promise<void>) => Promise<unknown>> = {
      'a NESTED block that throws': (work) => failureOf(withTransaction(NESTED, () => work().then(refuse))),
      'a NESTED block that fails by an SQL error': (work) =>
        failureOf(withTransaction(NESTED, () => work().then(() => insertTwice(stack)))),
      'a NESTED block that succeeds, inside one that throws': (work) =>
        failureOf(withTransaction(NESTED, () => withTransaction(NESTED, work).then(refuse))),
      async 'a savepoint made with SQL'(work) {
        await stack.query('SAVEPOINT by_hand');
        await work();
        await stack.query('ROLLBACK TO SAVEPOINT by_hand');
      },
    };
    if (orm === 'typeorm') {
      blocks['a savepoint made with the query runner'] = async (work) => {
        const runner = (stack as unknown as { dataSource: DataSource }).dataSource.manager.queryRunner!;
        await runner.startTransaction();
        await work();
        await runner.rollbackTransaction();
      };
    }

    for (const [name, block] of Object.entries(blocks)) {
      it(`keeps a waiting rival out until the outermost transaction ends, after ${name}`, async () => {
        const key = await newCounter(stack);
        let rival!: Rival;
        await withTransaction(async () => {
          let write!: () => Promise<unknown>;
          await block(async () => {
            write = await withLock(key, () => prepareSale(stack, key));
            rival = await scene.challenge(key);
          });
          await write();
        });
        await rival.expectKeptOut();
      });
    }
  });
}
