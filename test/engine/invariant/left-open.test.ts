import { expect } from 'chai';
import { beforeCommit, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { QueryRunner } from 'typeorm';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, refuse, SERVERS, untilWaitingForRow } from '../../support/race';
import { uniqueKey } from '../../support/stack';
import { onOwnConnection, type Own } from './support/own-connection';

type Work = () => Promise<unknown>;

const TITLE = "a transaction of the user's own that is open when its locked call fails";

const read = (key: string) => `SELECT value FROM counter WHERE id = '${key}'`;
const write = (key: string) => `UPDATE counter SET value = 9 WHERE id = '${key}'`;
const inJob = (key: string, work: Work) => withLock({ key, guard: true }, work);
const inTransaction = (key: string, work: Work) => withLockedTransaction(key, work);

for (const orm of ['typeorm', 'pg']) {
  describeRaces(TITLE, { dialects: SERVERS, orm, redis: false }, (stack) => {
    const begin = (own: Own) => own.startTransaction?.() ?? own.query('BEGIN');
    const commit = (own: Own) => own.commitTransaction?.() ?? own.query('COMMIT');
    const rollBack = (own: Own) => own.rollbackTransaction?.() ?? own.query('ROLLBACK');

    /** The branch pauses, its sibling throws, and the key's next holder reads. Only then does the branch go on. */
    async function besideFailure(holder: typeof inJob, sell: (own: Own, key: string, pause: Work) => Promise<unknown>) {
      const key = await newCounter(stack);
      const slow = new Barrier();
      let branch!: Promise<string>;
      const method = () => {
        branch = answerTo(onOwnConnection(stack, (own) => sell(own, key, slow.pass)));
        return Promise.all([branch, slow.reached.then(refuse)]);
      };
      expect(await answerTo(holder(key, method))).to.equal('Error');
      await withLockedTransaction(key, async () => {
        const seen = (await stack.rows.read(key))!;
        slow.open();
        await branch.then(() => stack.rows.update(key, seen + 1));
      });
      return [await branch, await stack.rows.read(key)];
    }

    const inOwn = (own: Own, work: Work) =>
      begin(own)
        .then(work)
        .then(() => commit(own))
        .catch((error) => rollBack(own).then(() => Promise.reject(error)));

    // A client of pg is refused inside a transaction of the library.
    for (const holder of orm === 'pg' ? [inJob] : [inJob, inTransaction]) {
      it(`cannot commit what it has written, ${holder.name}`, async () => {
        const sell = (own: Own, key: string, pause: Work) => inOwn(own, () => own.query(write(key)).then(pause));
        expect(await besideFailure(holder, sell)).to.deep.equal(['LockLostError', 1]);
      });

      it(`cannot write after it has read, ${holder.name}`, async () => {
        const sell = (own: Own, key: string, pause: Work) =>
          inOwn(own, () =>
            own
              .query(read(key))
              .then(pause)
              .then(() => own.query(write(key))),
          );
        expect(await besideFailure(holder, sell)).to.deep.equal(['LockLostError', 1]);
      });
    }

    const ENDINGS: Record<string, [typeof inJob, () => unknown, string]> = {
      throws: [inJob, refuse, 'Error'],
      returns: [inJob, () => {}, 'PropagationError'],
      ...(orm === 'typeorm' && { 'fails in a hook': [inTransaction, () => beforeCommit(refuse), 'Error'] }),
    };
    for (const [ending, [holder, end, answer]] of Object.entries(ENDINGS)) {
      it(`cannot be committed by the caller of a method that ${ending}, and its connection can be used again`, async () => {
        const key = await newCounter(stack);
        await onOwnConnection(stack, async (own) => {
          const method = () => own.query('BEGIN').then(() => own.query(write(key)).then(end));
          const answers = [await answerTo(holder(key, method)), await answerTo(own.query('COMMIT'))];
          await own.query('ROLLBACK');
          expect([...answers, await stack.rows.read(key)]).to.deep.equal([answer, 'LockLostError', 0]);
          await inOwn(own, () => own.query(write(key)));
        });
        expect(await stack.rows.read(key)).to.equal(9);
      });
    }

    if (orm === 'pg') {
      it('cannot commit if its COMMIT was waiting behind another statement', async () => {
        const [key, other] = [await newCounter(stack), await newCounter(stack)];
        const blocker = await openSession('postgres', stack.options.url!);
        await blocker.run('BEGIN', write(other));
        await onOwnConnection(stack, async (own) => {
          let answers!: Promise<string[]>;
          const method = async () => {
            await own.query('BEGIN').then(() => own.query(write(key)));
            answers = Promise.all([own.query(`${read(other)} FOR UPDATE`), own.query('COMMIT')].map(answerTo));
            await untilWaitingForRow(stack).then(refuse);
          };
          await answerTo(inJob(key, method)).then(() => blocker.close());
          expect(await answers).to.deep.equal(['done', 'LockLostError']);
        });
      });
    }

    if (orm === 'typeorm') {
      for (const moment of ['before', 'after']) {
        it(`cannot commit if another call joins it ${moment} the failure`, async () => {
          const sell = (own: Own, key: string, pause: Work) => {
            const join = () => withTransaction({ transaction: own }, async () => {});
            const [first, second] = moment === 'before' ? [join, pause] : [pause, join];
            return inOwn(own, () => own.query(write(key)).then(first).then(second));
          };
          expect(await besideFailure(inTransaction, sell)).to.deep.equal(['LockLostError', 1]);
        });
      }

      it('cannot commit if it was begun through the driver', async () => {
        const key = await newCounter(stack);
        await onOwnConnection(stack, async (own) => {
          const method = async () => {
            const client = await (own as QueryRunner).connect();
            await (client.promise?.() ?? client).query('BEGIN');
            await own.query(write(key)).then(refuse);
          };
          await answerTo(inJob(key, method));
          expect(await answerTo(own.query('COMMIT'))).to.equal('LockLostError');
          await own.query('ROLLBACK');
        });
      });
    }

    it('goes on if the caller began it, and the method has only read in it', async () => {
      const key = await newCounter(stack);
      const tryAndWrite = (own: Own) => async () => {
        await answerTo(inJob(uniqueKey(), () => own.query(read(key)).then(refuse)));
        await own.query(write(key));
      };
      await onOwnConnection(stack, async (own) => {
        if (stack.options.dialect !== 'postgres') await own.query('SET TRANSACTION ISOLATION LEVEL READ COMMITTED');
        await inOwn(own, tryAndWrite(own));
      });
      expect(await stack.rows.read(key)).to.equal(9);
    });

    it('stores an audit row that the method starts just before it throws', async () => {
      const [key, audit] = [await newCounter(stack), uniqueKey()];
      const insert = (own: Own) => own.query(`INSERT INTO counter (id, value) VALUES ('${audit}', 7)`);
      let stored!: Promise<unknown>;
      const method = async () => {
        await increment(stack, key);
        stored = onOwnConnection(stack, (own) => inOwn(own, () => insert(own)));
        refuse();
      };
      await answerTo(inJob(key, method)).then(() => stored);
      expect(await stack.rows.read(audit)).to.equal(7);
    });
  });
}
