import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { guardName } from '../../src/sql/mysql-sql';
import { withNotes } from '../../src/sql/notes';
import { here, hold } from '../modes/support';
import { until } from '../support/race';
import { uniqueKey, useStack } from '../support/stack';
import { bin, cli, DIALECTS, leaseMs, list, untilListed } from './support';

const PASSWORD = 'p@ss/w#rd';

for (const dialect of DIALECTS) {
  describe(`the command's access to ${dialect}`, () => {
    const isPostgres = dialect === 'postgres';
    const stack = useStack({ orm: 'typeorm', dialect });

    it('runs as a process, with a URL of Prisma and only one driver, and asks on its terminal', async () => {
      const url = new URL(stack.options.url!.replace(/^\w+/, isPostgres ? 'postgresql' : 'mariadb'));
      url.search = '?schema=public&connection_limit=5&pool_timeout=2&pgbouncer=true&sslmode=prefer';
      const key = uniqueKey();
      const holder = await hold(here(stack), { key, leaseMs });
      await untilListed(['--database', url.href], (each) => each.key === key);
      const hidden = `ioredis,iovalkey,mysql2,${isPostgres ? 'mariadb' : 'pg'}`;
      const env = { DATABASE_URL: url.href };
      const { code, stderr } = await bin(['evict', key], { env, hidden, answer: () => 'y\n' });
      expect([code, await holder.answer], stderr).to.deep.equal([0, 'LockLostError']);
      expect(stderr).to.match(RegExp(`^STATE.*\nholds.* ${process.pid} +held`, 'm'));
    });

    it('needs of another user the privileges that the runbook names', async () => {
      const user = `u${randomUUID().slice(0, 8)}`;
      const url = new URL(stack.options.url!);
      [url.username, url.password] = [user, encodeURIComponent(PASSWORD)];
      const args = ['--database', url.href];
      const account = isPostgres ? user : `${user}@localhost, ${user}@'%'`;
      for (const each of account.split(', '))
        await stack.query(`CREATE USER ${each} ${isPostgres ? 'PASSWORD' : 'IDENTIFIED BY'} '${PASSWORD}'`);
      const key = uniqueKey();
      const holder = await hold(here(stack), { key, leaseMs });
      try {
        if (!isPostgres) await stack.query(`GRANT SELECT ON counter TO ${account}`);
        const refused = await cli(['evict', key, '--yes', ...args]);
        expect(refused.code).to.equal(1);
        expect(refused.stderr).to.include("may not end the holder's session");
        await stack.query(`GRANT ${isPostgres ? 'pg_read_all_stats' : 'PROCESS ON *.*'} TO ${account}`);
        expect((await untilListed(args, (each) => each.key === key)).holders[0].pid).to.equal(process.pid);
        // On PostgreSQL the holder is a superuser, whom no privilege lets another user end.
        if (!isPostgres) await stack.query(`GRANT CONNECTION ADMIN ON *.* TO ${account}`);
        expect((await cli(['evict', key, '--yes', ...args])).code).to.equal(isPostgres ? 1 : 0);
        expect(await holder.finish()).to.equal(isPostgres ? 'done' : 'LockLostError');
      } finally {
        await stack.query(`DROP USER ${account}`);
      }
    });

    if (isPostgres) return;

    it('believes no note that the server does not confirm', async () => {
      const key = uniqueKey();
      const notes = [guardName(key), "x'), 256)), 1 FROM missing -- "].map((guard) =>
        JSON.stringify([guard, 1, 'host', 1, 'forged', 0, key]),
      );
      const sleeping = stack.query(withNotes(notes, 'DO SLEEP(20)')).catch(() => {});
      let id: unknown;
      const find = "SELECT id FROM information_schema.processlist WHERE info LIKE '/* locked%forged%'";
      await until('the note is shown', async () => (id = (await stack.query(find))[0]?.id));
      expect((await list(['--database', stack.options.url!])).filter((each) => each.key === key)).to.deep.equal([]);
      await stack.query(`KILL QUERY ${id}`);
      await sleeping;
    });
  });
}
