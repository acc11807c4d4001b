import { expect } from 'chai';
import { fitsInTransaction, isRead, isRollback, isWrite, undoesSavepoint } from '../../src/sql/statement-text';

const WRITES = [
  'UPDATE t SET a = 1',
  '/* why */ -- and how\n (insert into t values (1))',
  '# on MariaDB\nUPDATE t SET a = 1',
  "SET LOCAL app.tenant = 'a'; UPDATE t SET a = 1",
  "SELECT a #> '{b}' FROM t; DELETE FROM t",
  String.raw`SELECT 'it\'s'; UPDATE t SET a = 'b'`,
  String.raw`SELECT 'c:\'; UPDATE t SET a = 'b'`,
  'DO $$ BEGIN UPDATE t SET a = 1; END $$',
  'WITH gone AS (DELETE FROM t RETURNING a) SELECT * FROM gone',
  'EXPLAIN (ANALYZE) UPDATE t SET a = 1',
  'SET STATEMENT max_statement_time = 1 FOR UPDATE t SET a = 1',
  'UPDATE (SELECT 1 AS a) s JOIN t USING (a) SET t.b = 1',
  '/*!50000 UPDATE t SET a = 1 */',
  'EXECUTE sell(1)',
  'CALL sell(1)',
  'COPY t FROM STDIN',
];

const READS = [
  'SELECT 1',
  'SELECT \'a; UPDATE t\' AS "b; DELETE", $x$; INSERT $x$ -- ; UPDATE t',
  'SELECT * FROM t FOR UPDATE',
  "WITH s AS (SELECT replace(a, 'b', 'c') FROM t FOR NO KEY UPDATE) SELECT * FROM s",
  'EXPLAIN UPDATE t SET a = 1',
  'COPY t TO STDOUT',
];

describe('the text of a statement', () => {
  it('shows a write wherever it stands', () => expect(WRITES.filter((sql) => !isWrite(sql))).to.deep.equal([]));

  it('shows no write in quotes, comments or row locks', () => expect(READS.filter(isWrite)).to.deep.equal([]));

  it('shows a read behind a setting, and none in a plain INSERT', () => {
    const texts = ["SET LOCAL a = 'b'; SELECT 1", "INSERT INTO t VALUES ('select')", 'INSERT INTO t SELECT 1', 'BEGIN'];
    expect(texts.map(isRead)).to.deep.equal([true, false, true, false]);
  });

  it('is judged by all its statements', () => {
    expect(['SET LOCAL a = 1; UPDATE t SET a = 1', 'SELECT 1; VACUUM'].map(fitsInTransaction)).to.eql([true, false]);
    expect(['ROLLBACK;', 'ROLLBACK; UPDATE t SET a = 1'].map(isRollback)).to.deep.equal([true, false]);
    expect(['SELECT 1; ROLLBACK TO a', "SELECT 'ROLLBACK TO a'"].map(undoesSavepoint)).to.deep.equal([true, false]);
  });
});
