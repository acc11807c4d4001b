import { randomBytes } from 'node:crypto';
import { inspect } from 'node:util';
import { expect } from 'chai';
import { afterCommit, afterRollback, withLockedTransaction, withTransaction } from 'locked-transactional';
import { describeRaces, failureOf, increment, incrementIn, newCounter } from '../../support/race';

// MySQL and MariaDB have no deferred constraints.
describeRaces('a constraint that fails at COMMIT', { dialects: ['postgres', 'sqlite'] }, (stack, peer) => {
  describe('in a method that has returned', () => {
    const table = `part_${randomBytes(6).toString('hex')}`;
    const parent = `parent integer REFERENCES ${table} (id) DEFERRABLE INITIALLY DEFERRED`;
    before(() => stack.query(`CREATE TABLE ${table} (id integer PRIMARY KEY, ${parent})`));
    after(() => stack.query(`DROP TABLE ${table}`));

    const outers: Record<string, (work: () => Promise<void>) => Promise<void>> = {
      'its own transaction': (work) => work(),
      withTransaction,
      "the ORM's own transaction": (work) => stack.transaction(work),
    };
    for (const [name, outer] of Object.entries(outers)) {
      it(`fails ${name}, stores nothing and frees the key`, async () => {
        const key = await newCounter(stack);
        const log: string[] = [];
        const method = async () => {
          afterCommit(() => log.push('afterCommit'));
          afterRollback(() => log.push('afterRollback'));
          await increment(stack, key);
          await stack.query(`INSERT INTO ${table} VALUES (1, 404)`);
          log.push('returned');
        };
        const error = await failureOf(outer(() => withLockedTransaction(key, method)));
        expect(inspect(error)).to.match(/foreign.?key/i);
        expect(log).to.deep.equal(['returned', 'afterRollback']);
        expect(await incrementIn(peer, key, { waitMs: 0 })).to.equal(0);
        expect(await withLockedTransaction(key, () => increment(stack, key))).to.equal(1);
      });
    }
  });
});
