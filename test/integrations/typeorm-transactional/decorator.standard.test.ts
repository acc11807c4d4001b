import { expect } from 'chai';
import { current, Locked } from 'locked-transactional';
import {
  addTransactionalDataSource,
  deleteDataSourceByName,
  initializeTransactionalContext,
  Transactional,
} from 'locked-transactional/typeorm-transactional';
import { databaseUrl } from '../../support/stack';
import { createDatabase, failureOf, type TestDatabase } from './application';

describe('typeorm-transactional under standard decorators', () => {
  let database: TestDatabase;
  before(async () => {
    database = createDatabase({ dialect: 'sqlite', url: await databaseUrl('sqlite') });
    initializeTransactionalContext();
    addTransactionalDataSource({ dataSource: database.dataSource, name: 'notes', patch: false });
    await database.open();
  });
  after(() => {
    deleteDataSourceByName('notes');
    return database.close();
  });

  it('locks and rolls back on the named data source', async () => {
    class Notes {
      @Transactional({ connectionName: 'notes' })
      @Locked('note:{0}')
      async add(id: string) {
        await database.dataSource.manager.insert(database.Note, { id });
        throw new Error(`failed under ${current()?.keys}`);
      }
    }
    expect((await failureOf(new Notes().add('a'))).message).to.equal('failed under note:a');
    expect(await database.takeRows()).to.deep.equal([]);
  });
});
