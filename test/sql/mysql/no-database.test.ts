import { expect } from 'chai';
import { configure, withLockedTransaction } from 'locked-transactional';
import { typeormDatabase } from 'locked-transactional/typeorm';
import { DataSource } from 'typeorm';
import { connectionOptions } from '../../support/backends/typeorm';
import { databaseUrl, describeStack, uniqueKey } from '../../support/stack';
import { useSession } from '../raw-session';
import { lockName, mysqlTargets } from './support';

for (const target of mysqlTargets.filter(({ orm }) => orm === 'typeorm')) {
  describe(`the guard of a pool that names no database: ${describeStack(target)}`, () => {
    const outsider = useSession(target.dialect);

    it('has the empty name, wherever USE has left its connection', async () => {
      const url = Object.assign(new URL(await databaseUrl(target.dialect)), { pathname: '' }).href;
      const dataSource = await new DataSource(connectionOptions({ ...target, url, poolSize: 1 })).initialize();
      const handle = configure({ database: typeormDatabase(dataSource) });
      const key = uniqueKey();
      const isHeld = async () => (await outsider.value(`SELECT IS_USED_LOCK('${lockName('', key)}')`)) !== null;
      try {
        const seen = [await withLockedTransaction(key, isHeld)];
        await dataSource.query('USE information_schema');
        seen.push(await withLockedTransaction(key, isHeld), await isHeld());
        expect(seen).to.deep.equal([true, true, false]);
      } finally {
        await handle.close().then(() => dataSource.destroy());
      }
    });
  });
}
