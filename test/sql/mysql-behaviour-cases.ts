import { expect } from 'chai';
import { failureOf, until } from '../support/race';
import { COUNTER_TABLE, type Dialect } from '../support/backends/backend';
import { uniqueKey } from '../support/stack';
import { loseDeadlock } from '../engine/invariant/support/failures';
import { useSession } from './raw-session';

export function mysqlBehaviourCases(dialect: Dialect): void {
  const holder = useSession(dialect);
  const rival = useSession(dialect);
  let name: string;
  beforeEach(async () => {
    name = uniqueKey();
    await rival.run(COUNTER_TABLE);
  });

  const guard = () => `SELECT GET_LOCK('${name}', 0)`;
  const release = () => `SELECT RELEASE_LOCK('${name}')`;
  const insert = () => `INSERT INTO counter VALUES ('${name}', 1)`;
  const isHeld = async () => (await rival.value(`SELECT IS_FREE_LOCK('${name}')`)) === 0;
  const isStored = async () => (await rival.value(`SELECT value FROM counter WHERE id = '${name}'`)) === 1;

  describe('a named lock and a session setting', () => {
    for (const end of ['COMMIT', 'ROLLBACK', 'COMMIT AND CHAIN', 'ROLLBACK AND CHAIN', 'ROLLBACK TO earlier']) {
      it(`survive ${end}`, async () => {
        await holder.run('BEGIN', 'SAVEPOINT earlier', guard(), 'SET SESSION wait_timeout = 77', insert(), end);
        expect([await isHeld(), await holder.value('SELECT @@SESSION.wait_timeout')]).to.deep.equal([true, 77]);
        await holder.run(release());
        expect(await isHeld()).to.equal(false);
      });
    }

    it('survive a failed statement, as does the transaction', async () => {
      await holder.run('BEGIN', guard(), insert());
      expect(await failureOf(holder.run(insert()))).to.include({ errno: 1062 });
      expect([await isHeld(), await isStored()]).to.deep.equal([true, false]);
      await holder.run('COMMIT');
      expect(await isStored()).to.equal(true);
    });

    it("survive InnoDB's rollback of a deadlock's victim, which takes the work and the savepoints", async () => {
      await holder.run('BEGIN', guard(), insert(), 'SAVEPOINT later');
      await loseDeadlock(rival, (id) => holder.run(`UPDATE counter SET value = 1 WHERE id = '${id}'`));
      expect(await failureOf(holder.run('ROLLBACK TO later'))).to.include({ errno: 1305 });
      expect([await isHeld(), await isStored()]).to.deep.equal([true, false]);
      // No transaction is left, so the next statement commits by itself.
      await holder.run(insert());
      expect(await isStored()).to.equal(true);
    });
  });

  it('needs a release for each time that a session took a named lock', async () => {
    await holder.run(guard(), guard(), release());
    expect(await isHeld()).to.equal(true);
    await holder.run(release());
    expect(await isHeld()).to.equal(false);
  });

  // MariaDB turns it on by default from 11.6.2.
  for (const setting of ['', ...(dialect === 'mariadb' ? ['SET SESSION innodb_snapshot_isolation = ON'] : [])]) {
    it(`starts no snapshot for the statements that claim a result${setting && `, after ${setting}`}`, async () => {
      const claim = `INSERT IGNORE INTO counter VALUES ('${name}:claim', 0)`;
      const row = `FROM counter WHERE id = '${name}:claim'`;
      const read = (id: string) => holder.value(`SELECT value FROM counter WHERE id = '${id}'`);
      await rival.run(claim);
      await holder.run(setting || 'DO 0', 'BEGIN', claim, `SELECT 1 ${row} LOCK IN SHARE MODE`, `DELETE ${row}`, claim);
      await rival.run(insert());
      const first = await read(name);
      await rival.run(`UPDATE counter SET value = 2 WHERE id = '${name}'`);
      expect([first, await read(name)]).to.deep.equal([1, 1]);
    });
  }

  for (const [where, opening] of Object.entries({ inside: ['BEGIN'], outside: [] })) {
    it(`evicts a session that is silent for wait_timeout ${where} a transaction, which frees its lock`, async () => {
      await holder.run(...opening, guard(), insert());
      expect(await isHeld()).to.equal(true);
      await holder.run('SET SESSION wait_timeout = 1');
      await until('the lock is free', async () => !(await isHeld()));
      await failureOf(holder.run('COMMIT'));
      expect(await isStored()).to.equal(where === 'outside');
    });
  }
}
