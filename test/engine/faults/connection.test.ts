import { expect } from 'chai';
import { afterCommit, afterCompletion, afterRollback, withLockedTransaction } from 'locked-transactional';
import { startProxy, type Proxy } from '../../support/proxy';
import { databaseUrl, describeStack, openStack, type Stack } from '../../support/stack';
import { expectNothingLeft, expectWholePool, serverTargets, until } from '../../support/faults/inspect';
import { answerTo, barrier, increment, newCounter, stopwatch } from '../../support/faults/scene';
import { sessionSql } from '../../support/faults/sessions';

for (const target of serverTargets) {
  const sql = sessionSql(target.dialect);
  for (const redis of [false, true]) {
    describe(`the database connection fails: ${describeStack({ ...target, redis })}`, () => {
      let proxy: Proxy;
      let stack: Stack;
      let key: string;
      let hooks: string[];

      before(async function () {
        this.timeout(600_000);
        proxy = await startProxy(await databaseUrl(target.dialect));
        stack = await openStack({ ...target, redis, url: proxy.url, poolSize: 3 });
      });
      after(async () => {
        await stack?.close();
        await proxy?.close();
      });
      beforeEach(async () => {
        key = await newCounter(stack);
        hooks = [];
      });
      afterEach(() => proxy.restore());

      const add = (then?: () => unknown, options = {}) =>
        withLockedTransaction({ key, ...options }, async () => {
          afterCommit(() => hooks.push('afterCommit'));
          afterRollback(() => hooks.push('afterRollback'));
          afterCompletion((completion) => hooks.push(completion));
          await increment(stack, key);
          await then?.();
        });

      async function expectServiceResumes(stored: number) {
        proxy.restore();
        await withLockedTransaction(key, () => increment(stack, key));
        expect(await stack.rows.read(key)).to.equal(stored + 1);
        await expectWholePool(stack);
        await expectNothingLeft(stack, key);
      }

      const IN_METHOD = {
        'waits for something else': () => barrier().pass(),
        'runs a statement': () => stack.query(sql.sleep(30)),
        'swallows the error and writes again': async () => {
          await answerTo(stack.query(sql.sleep(30)));
          await answerTo(increment(stack, key));
        },
      };
      for (const [doing, work] of Object.entries(IN_METHOD)) {
        it(`gives LockLostError if the session is killed while the method ${doing}`, async () => {
          let session: unknown;
          const call = answerTo(
            add(async () => {
              [{ id: session }] = await stack.query(sql.own);
              await work();
            }),
          );
          await until('the method has written', () => session);
          await stack.query(sql.kill(session));
          expect(await call).to.equal('LockLostError');
          expect(hooks).to.deep.equal(['afterRollback', 'rolled-back']);
          await expectServiceResumes(0);
        });
      }

      for (const [action, stored] of [['cut-before', 0] as const, ['cut-after', 1] as const]) {
        it(`gives CommitUnknownError if the line is cut ${stored ? 'after' : 'before'} COMMIT arrives`, async () => {
          expect(await answerTo(add(() => void proxy.once('up', /COMMIT/, action)))).to.equal('CommitUnknownError');
          expect(hooks).to.deep.equal(['unknown']);
          await expectServiceResumes(stored);
        });
      }

      it("keeps the method's own error if the line is cut during ROLLBACK", async () => {
        const own = new RangeError();
        const cut = () => (void proxy.once('up', /ROLLBACK/, 'cut-before'), Promise.reject(own));
        expect(await add(cut).catch((error) => error)).to.equal(own);
        await expectServiceResumes(0);
      });

      it('does not run the method if the line is cut while the guard is taken', async () => {
        void proxy.once('up', /advisory|GET_LOCK/, 'cut-after');
        expect(await answerTo(add())).to.not.be.oneOf(['done', 'CommitUnknownError']);
        expect(hooks).to.deep.equal([]);
        await expectServiceResumes(0);
      });

      it('gives LockTimeoutError soon after waitMs if the database is silent before the call', async () => {
        proxy.hold();
        const elapsedMs = stopwatch();
        expect(await answerTo(add(undefined, { waitMs: 300 }))).to.equal('LockTimeoutError');
        expect(elapsedMs()).to.be.below(300 + 1000);
        await expectServiceResumes(0);
      });

      it('gives CommitUnknownError soon after timeoutMs if COMMIT is never answered', async () => {
        const elapsedMs = stopwatch();
        const call = add(() => proxy.hold('down'), { timeoutMs: 1000 });
        expect(await answerTo(call)).to.equal('CommitUnknownError');
        expect(elapsedMs()).to.be.below(1000 + 2000);
        expect(hooks).to.deep.equal(['unknown']);
        await expectServiceResumes(1);
      });

      it("gives the method's own error soon after timeoutMs if ROLLBACK is never answered", async () => {
        const elapsedMs = stopwatch();
        const call = add(() => (proxy.hold(), Promise.reject(new RangeError())), { timeoutMs: 1000 });
        expect(await answerTo(call)).to.equal('RangeError');
        expect(elapsedMs()).to.be.below(1000 + 2500);
        await expectServiceResumes(0);
      });

      it('gives TransactionTimeoutError soon after timeoutMs if the database falls silent in the method', async () => {
        const elapsedMs = stopwatch();
        const call = add(() => (proxy.hold(), increment(stack, key)), { timeoutMs: 500 });
        expect(await answerTo(call)).to.equal('TransactionTimeoutError');
        expect(elapsedMs()).to.be.below(500 + 2000);
        await expectServiceResumes(0);
      });
    });
  }
}
