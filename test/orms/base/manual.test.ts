import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { sqlDatabase } from 'locked-transactional/sql';
import { openMysql, type ManualAdapter } from '../../support/backends/manual';
import { runCodeOn } from '../../support/page-code';
import { failureOf, until } from '../../support/race';
import { urlOf } from '../../support/shared-servers';
import { uniqueKey, useStack } from '../../support/stack';

describe("the manual's adapter, under the manual's conformance test", () => {
  const db = {} as ManualAdapter;
  before(async () => Object.assign(db, openMysql(await urlOf('mariadb'))));
  after(() => db.close?.());
  runCodeOn('adapters.md', 'Testing the adapter', { db });
});

describe('sqlDatabase', () => {
  const stack = useStack({ orm: 'manual', dialect: 'mariadb' });

  it('cancels the statement of a call that has timed out, for a driver with no way to', async () => {
    const sleep = `SELECT SLEEP(600), '${uniqueKey()}'`;
    const error = await failureOf(
      withLockedTransaction({ key: uniqueKey(), timeoutMs: 200 }, () => stack.query(sleep)),
    );
    expect(error.name).to.equal('TransactionTimeoutError');
    const running = () => stack.query('SELECT info FROM information_schema.processlist');
    await until('the statement has stopped', async () => !(await running()).some(({ info }) => info === sleep));
  });

  it('names what a pool lacks', () => {
    expect(() => sqlDatabase({ connect() {}, server: {} } as never)).to.throw(
      TypeError,
      /lacks release, .*, resource\.$/,
    );
    expect(() => sqlDatabase(undefined as never)).to.throw(TypeError, /lacks connect/);
  });
});
