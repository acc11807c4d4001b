import { expect } from 'chai';
import {
  afterCommit,
  afterRollback,
  detach,
  withLock,
  withLockedTransaction,
  withTransaction,
} from 'locked-transactional';
import type { QueryRunner, SelectQueryBuilder } from 'typeorm';
import { Counter } from '../../support/backends/typeorm';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, queued, refuse, SERVERS } from '../../support/race';
import { uniqueKey, type Stack } from '../../support/stack';
import { dataSourceOf, onOwnConnection } from './support/own-connection';

type Write = (id: string, value: number) => Promise<unknown>;

const TITLE = 'the slow half of a Promise.all, after the other half has rolled a locked call back';
const REFUSED = ['TransactionEndedError', 1];

/** A method whose branch reads, and writes only when `finish` has let another holder of the key store its work. */
async function slowSale(stack: Stack, write: Write) {
  const key = await detach(() => newCounter(stack));
  const slow = new Barrier();
  let branch!: Promise<string>;
  const method = () => {
    branch = answerTo(stack.rows.read(key).then((seen) => slow.pass().then(() => write(key, seen! + 10))));
    return Promise.all([branch, slow.reached.then(refuse)]);
  };
  const letOtherIn = () => withLockedTransaction(key, () => increment(stack, key));
  const goOn = () => (slow.open(), branch);
  const result = async () => [await branch, await stack.rows.read(key)];
  return { key, method, letOtherIn, goOn, result, finish: () => letOtherIn().then(goOn) };
}

describeRaces(TITLE, { redis: false }, (stack) => {
  const CALLS: Record<string, (key: string, method: () => Promise<unknown>) => Promise<unknown>> = {
    'that call': (key, method) => withLockedTransaction(key, method),
    'a lock': (key, method) => withLock(key, method),
    'a call around a lock': (key, method) => withTransaction(() => withLock(key, method)),
    'a call around two others': (key, method) =>
      withTransaction(() => withLock(key, () => withTransaction({ noRollbackFor: [Error] }, method))),
  };
  for (const [name, call] of Object.entries(CALLS)) {
    for (const moment of ['at once', 'beside the next holder in the transaction', 'after the commit']) {
      it(`cannot write ${moment}, if the user undoes ${name} with SQL`, async () => {
        const sale = await slowSale(stack, stack.rows.update);
        await withTransaction(async () => {
          await stack.query('SAVEPOINT item');
          await answerTo(call(sale.key, sale.method));
          const undone = Promise.resolve(stack.query('ROLLBACK TO SAVEPOINT item'));
          if (moment === 'at once') await sale.goOn();
          await undone.then(sale.letOtherIn);
          if (moment !== 'after the commit') await sale.goOn();
        }).then(sale.goOn);
        expect(await sale.result()).to.deep.equal(REFUSED);
      });
    }
  }
});

describeRaces(TITLE, { orm: 'typeorm', redis: false }, (stack) => {
  const SAVEPOINTS: Record<string, (runner: QueryRunner, call: () => Promise<unknown>) => Promise<unknown>> = {
    'manager.transaction()': (runner, call) => answerTo(runner.manager.transaction(call)),
    SQL: (runner, call) =>
      runner
        .query('SAVEPOINT Item')
        .then(call)
        .catch(() => runner.query('ROLLBACK TO SAVEPOINT item')),
  };
  for (const [name, inSavepoint] of Object.entries(SAVEPOINTS)) {
    it(`cannot write, and no hook runs, if ${name} set the savepoint before any call had the runner`, async () => {
      const sale = await slowSale(stack, stack.rows.update);
      let hookRan = false;
      await onOwnConnection(stack, async (runner) => {
        const method = () => (afterCommit(() => (hookRan = true)), sale.method());
        await runner.startTransaction(stack.options.dialect === 'sqlite' ? undefined : 'READ COMMITTED');
        await inSavepoint(runner, () => withLockedTransaction({ key: sale.key, transaction: runner }, method));
        await runner.commitTransaction();
      }).then(sale.finish);
      expect([...(await sale.result()), hookRan]).to.deep.equal([...REFUSED, false]);
    });
  }

  const WRITES: Record<string, (runner: QueryRunner) => Write> = {
    'a repository': () => stack.rows.update,
    'save()': () => (id, value) => dataSourceOf(stack).manager.save(Counter, { id, value }),
    'manager.transaction()': () => (id, value) =>
      dataSourceOf(stack).manager.transaction((manager) => manager.update(Counter, { id }, { value })),
    "the runner's manager": (runner) => (id, value) => runner.manager.update(Counter, { id }, { value }),
    'a call that gets the runner': (runner) => (id, value) =>
      withTransaction({ transaction: runner }, () => stack.rows.update(id, value)),
  };

  for (const [name, writeOn] of Object.entries(WRITES)) {
    for (const reused of [false, true]) {
      it(`cannot write through ${name}, ${reused ? 'in the next' : 'after the'} transaction on the user's runner`, () =>
        onOwnConnection(stack, async (runner) => {
          const sale = await slowSale(stack, writeOn(runner));
          await runner.startTransaction();
          await answerTo(withLockedTransaction({ key: sale.key, transaction: runner }, sale.method));
          await runner.rollbackTransaction().then(sale.letOtherIn);
          if (reused) {
            await runner.startTransaction();
            await withLockedTransaction({ key: uniqueKey(), transaction: runner }, sale.goOn);
            await runner.commitTransaction();
          }
          await sale.goOn();
          expect([...(await sale.result()), runner.isTransactionActive]).to.deep.equal([...REFUSED, false]);
        }));
    }
  }

  for (const propagation of ['REQUIRES_NEW', 'NOT_SUPPORTED'] as const) {
    it(`can still store an audit row in a ${propagation} child`, () =>
      onOwnConnection(stack, async (runner) => {
        const audit = uniqueKey();
        const sale = await slowSale(stack, () => withTransaction({ propagation }, () => stack.rows.insert(audit, 7)));
        await runner.startTransaction();
        await answerTo(withLockedTransaction({ key: sale.key, transaction: runner }, sale.method));
        await runner.rollbackTransaction();
        expect([await sale.goOn(), await stack.rows.read(audit)]).to.deep.equal(['done', 7]);
      }));
  }

  it('is told why, if it sends SQL after the runner has been released', async () => {
    const sale = await slowSale(stack, () => stack.query('SELECT 1'));
    await onOwnConnection(stack, async (runner) => {
      await runner.startTransaction();
      await answerTo(withLockedTransaction({ key: sale.key, transaction: runner }, sale.method));
      await runner.rollbackTransaction();
    }).then(sale.finish);
    expect(await sale.result()).to.deep.equal(REFUSED);
  });

  it("cannot write while a hook holds up the release of the user's runner, which that hook can use", async () => {
    const sale = await slowSale(stack, stack.rows.update);
    let fromHook: unknown;
    await onOwnConnection(stack, async (runner) => {
      const hook = () => sale.finish().then(async () => (fromHook = await answerTo(runner.query('SELECT 1'))));
      await runner.startTransaction();
      await answerTo(
        withLockedTransaction({ key: sale.key, transaction: runner }, () => (afterRollback(hook), sale.method())),
      );
      // SQLite's one runner is never released.
      if (stack.options.dialect === 'sqlite') await runner.rollbackTransaction();
    });
    expect([...(await sale.result()), fromHook]).to.deep.equal([...REFUSED, 'done']);
  });
});

describeRaces(TITLE, { dialects: SERVERS, orm: 'typeorm', redis: false }, (stack) => {
  const newBuilder = () => dataSourceOf(stack).getRepository(Counter).createQueryBuilder();
  const through =
    (builder: SelectQueryBuilder<object>): Write =>
    (id, value) =>
      builder.clone().update().set({ value }).where({ id }).execute();

  const BUILDERS: Record<string, () => SelectQueryBuilder<object>> = {
    'the call': newBuilder,
    'the adapter': () => {
      const dataSource = dataSourceOf(stack);
      return dataSource.constructor.prototype.createQueryBuilder.call(dataSource, Counter, 'counter');
    },
  };
  for (const [name, build] of Object.entries(BUILDERS)) {
    it(`cannot write through a query builder that is older than ${name}`, async () => {
      const sale = await slowSale(stack, through(build()));
      await answerTo(withLockedTransaction(sale.key, sale.method)).then(sale.finish);
      expect(await sale.result()).to.deep.equal(REFUSED);
    });
  }

  it('cannot write through such a builder after a member of a batch has been undone', async () => {
    const sale = await slowSale(stack, through(newBuilder()));
    const members = await queued<unknown>(sale.key, [async () => {}, sale.method, () => increment(stack, sale.key)]);
    await Promise.allSettled(members).then(sale.goOn);
    expect(await sale.result()).to.deep.equal(REFUSED);
  });

  it("cannot write through a builder of its parent's transaction", async () => {
    const sale = await withTransaction(async () => {
      const sale = await slowSale(stack, through(newBuilder()));
      const options = { key: sale.key, propagation: 'REQUIRES_NEW' } as const;
      await answerTo(withLockedTransaction(options, sale.method));
      await withLockedTransaction(options, () => increment(stack, sale.key)).then(sale.goOn);
      return sale;
    });
    expect(await sale.result()).to.deep.equal(REFUSED);
  });

  it('leaves a builder alone that has never joined, since the call had no key', async () => {
    const sale = await slowSale(stack, through(newBuilder()));
    await answerTo(withTransaction(sale.method)).then(sale.goOn);
    expect(await sale.result()).to.deep.equal(['done', 10]);
  });
});
