import { expect } from 'chai';
import { withLock, withLockedTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, increment, newCounter, SERVERS } from '../../support/race';
import { onOwnConnection, type Own } from './support/own-connection';

const ONE_CONNECTION = { dialects: SERVERS, redis: false, options: () => ({ poolSize: 1 }) };

for (const orm of ['typeorm', 'pg']) {
  describeRaces("a user's connection that goes back to the pool", { ...ONE_CONNECTION, orm }, (stack) => {
    /** Takes the last step after the lock has timed out. */
    async function cleanUpLate(key: string, steps: string[], last: string): Promise<void> {
      const barrier = new Barrier();
      let work: Promise<string> | undefined;
      const use = async (own: Own) => {
        for (const step of steps) await own.query(step);
        await barrier.pass().then(() => own.query(last));
      };
      const call = withLock(
        { key, guard: false, timeoutMs: 500 },
        () => (work = answerTo(onOwnConnection(stack, use))),
      );
      await Promise.all([barrier.reached, answerTo(call)]);
      barrier.open();
      expect(await work).to.equal('LockLostError');
    }

    const write = (key: string) => `UPDATE counter SET value = 9 WHERE id = '${key}'`;

    it('does not pass on a transaction whose COMMIT was refused', async () => {
      const key = await newCounter(stack);
      await cleanUpLate(key, ['BEGIN', write(key)], 'COMMIT');
      expect(await withLockedTransaction(key, () => increment(stack, key))).to.equal(0);
    });

    it('does not pass on a setting whose reset was refused', async () => {
      const key = await newCounter(stack);
      const [set, reset] =
        stack.options.dialect === 'postgres'
          ? ['SET search_path = nowhere', 'RESET search_path']
          : ['SET sql_select_limit = 0', 'SET sql_select_limit = DEFAULT'];
      await cleanUpLate(key, [set], reset);
      expect(await stack.query(`SELECT id FROM counter WHERE id = '${key}'`)).to.have.length(1);
    });

    it('fails a locked call that has left its write uncommitted there', async () => {
      const key = await newCounter(stack);
      const forget = () => onOwnConnection(stack, (own) => own.query('BEGIN').then(() => own.query(write(key))));
      expect(await answerTo(withLock({ key, guard: false }, forget))).to.equal('PropagationError');
      expect(await withLockedTransaction(key, () => increment(stack, key))).to.equal(0);
    });
  });
}

for (const orm of ['typeorm', 'pg']) {
  describeRaces(
    "a user's connection whose BEGIN shares its text",
    { dialects: ['postgres'], redis: false, orm },
    (stack) => {
      it('has a snapshot that is older than a later lock, if the text has a query', async () => {
        const key = await newCounter(stack);
        const readAfter = (rest: string) =>
          onOwnConnection(stack, async (own) => {
            await own.query(`BEGIN ISOLATION LEVEL REPEATABLE READ; ${rest}`);
            const read = () => own.query(`SELECT value FROM counter WHERE id = '${key}'`);
            return answerTo(withLock({ key, guard: true }, read)).finally(() => own.query('ROLLBACK'));
          });
        const answers = [
          await readAfter("SET LOCAL app.tenant = 'a'"),
          await readAfter("SELECT set_config('app.tenant', 'a', true)"),
        ];
        expect(answers).to.deep.equal(['done', 'StaleSnapshotError']);
      });
    },
  );
}

describeRaces("a transaction's connection", { ...ONE_CONNECTION, dialects: ['mariadb', 'mysql'] }, (stack) => {
  it('does not pass on a setting whose reset was refused', async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const method = () => stack.query('SET sql_select_limit = 0').then(barrier.pass);
    const call = answerTo(withLockedTransaction({ key, timeoutMs: 500 }, method));
    await Promise.all([barrier.reached, call]).finally(() => barrier.open());
    expect(await stack.query(`SELECT id FROM counter WHERE id = '${key}'`)).to.have.length(1);
  });
});
