import { expect } from 'chai';
import {
  boundaryIn,
  fitsInTransaction,
  isRead,
  isRollback,
  isWrite,
  mayEndTransaction,
  savepointCommandsIn,
  undoesSavepoint,
} from '../../src/sql/statement-text';

const WRITES = [
  'IF a THEN UPDATE t SET a = 1; END IF',
  'ANALYZE UPDATE t SET a = 1',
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
  'SELECT sell(1)',
  'SELECT apply(1)',
  'SELECT 1, match(2) FROM t',
  'EXPLAIN (BUFFERS, ANALYZE) UPDATE t SET a = 1',
  'SELECT * FROM sell /* now */ (1)',
  'SELECT count(*), coalesce(sell(id), 0) FROM t',
  'SELECT "Sell"(1)',
  'SELECT `sell`(1)',
  'SELECT verkaufé(1)',
  'SELECT shop.count(1)',
  'SELECT "shop".round(1)',
  'SELECT pg_catalog.lo_unlink(1)',
  'SELECT DISTINCT ON (a) sell(a) FROM t',
  'SELECT * FROM t, sell(a) AS (sold integer)',
  'WITH s (a) AS (SELECT sell(1)) SELECT * FROM s',
  'VALUES (sell(1))',
  'SET @sold = sell(1)',
  'EXPLAIN ANALYZE SELECT sell(1)',
  'COPY (SELECT sell(1)) TO STDOUT',
];

const READS = [
  'SELECT 1',
  'SELECT \'a; UPDATE t\' AS "b; DELETE", $x$; INSERT $x$ -- ; UPDATE t',
  'SELECT * FROM t FOR UPDATE',
  "WITH s AS (SELECT replace(a, 'b', 'c') FROM t FOR NO KEY UPDATE) SELECT * FROM s",
  'EXPLAIN UPDATE t SET a = 1',
  'COPY t TO STDOUT',
  'COPY t (a) TO STDOUT',
  'EXPLAIN SELECT sell(1)',
  "SELECT * FROM JSON_TABLE('[1]', '$[*]' COLUMNS (a int PATH '$')) j WHERE a NOT REGEXP ('b')",
  'SELECT MATCH (a) AGAINST (?) FROM t FORCE INDEX (i) CROSS APPLY (SELECT 1) s',
  'SELECT \'sell(1)\', "sell(1)" FROM t -- sell(1)',
  'SELECT COUNT(DISTINCT("t"."a")) AS "cnt", pg_catalog.now() FROM "t" "t" WHERE ("t"."a" IN ($1)) AND NOT(b = ANY($2))',
  'SELECT sum(a) FILTER (WHERE b) OVER (PARTITION BY (c)) FROM t JOIN (SELECT 1) s USING (a) WHERE EXISTS (SELECT 1)',
  'SELECT a::vector(3), CAST(b AS character varying(5)) FROM (VALUES (1, 2)) v(a, b), unnest($1) AS u(c)',
  'WITH RECURSIVE s(a) AS (SELECT 1), "u" (b) AS MATERIALIZED (VALUES (1)) SELECT * FROM s, u',
  "SELECT set_config('app.tenant', $1, true)",
];

describe('the text of a statement', () => {
  it('shows a write wherever it stands', () => expect(WRITES.filter((sql) => !isWrite(sql))).to.deep.equal([]));

  it('shows no write in quotes, comments, row locks or built-in functions', () =>
    expect(READS.filter(isWrite)).to.deep.equal([]));

  it('shows a read behind a setting, and none in a plain INSERT', () => {
    const texts = ["SET LOCAL a = 'b'; SELECT 1", "INSERT INTO t VALUES ('select')", 'INSERT INTO t SELECT 1', 'BEGIN'];
    expect(texts.map(isRead)).to.deep.equal([true, false, true, false]);
  });

  it('shows whether a block may commit', () => {
    const fitting = [
      'DO $$ BEGIN UPDATE t SET a = 1; END $$',
      "DO $$ BEGIN UPDATE call SET a = 'commit'; /* ; rollback */ END $$",
      "DO 'BEGIN UPDATE t SET a = ''; commit''; END'",
    ];
    const committing = [
      'DO $$ BEGIN UPDATE t SET a = 1; COMMIT; END $$',
      'DO $body$ BEGIN IF a THEN CALL p(); END IF; END $body$',
      "DO 'BEGIN ROLLBACK; END'",
      'DO $a$ BEGIN DO $b$ BEGIN COMMIT; END $b$; END $a$',
      'DO LANGUAGE plpython3u $$ plpy.commit() $$',
    ];
    expect([...fitting, ...committing].filter(fitsInTransaction)).to.deep.equal(fitting);
  });

  it("shows what may end MySQL's transaction", () => {
    const ending = [
      'CALL p()',
      'SELECT 1; TRUNCATE t',
      'SET autocommit = 1',
      'SET STATEMENT a = 1 FOR CALL p()',
      "SET PASSWORD = 'x'",
      'SET DEFAULT ROLE a',
    ];
    const others = [
      "SELECT '; CALL p()'",
      'SET @a = 1',
      'SET STATEMENT a = 1 FOR UPDATE t SET a = 1',
      'SAVEPOINT a',
      '',
    ];
    expect([...ending, ...others].filter(mayEndTransaction)).to.deep.equal(ending);
  });

  it('is read with and without comments that start with #', () => {
    expect(boundaryIn('ROLLBACK # back to the start')).to.equal('ROLLBACK');
    expect(boundaryIn("SELECT 1 # don't\n; COMMIT # it's over")).to.equal('COMMIT');
    expect(isWrite('SELECT 1 # 2, sell(3)')).to.equal(true);
  });

  it('names the savepoint that it sets or leaves', () => {
    const texts = [
      'SAVEPOINT "A"',
      'release a;',
      'RELEASE SAVEPOINT `a`',
      'ROLLBACK WORK TO SAVEPOINT a',
      'rollback to a',
    ];
    expect(texts.flatMap(savepointCommandsIn)).to.deep.equal(
      ['savepoint', 'release', 'release', 'rollback', 'rollback'].map((command) => ({ command, name: 'a' })),
    );
    expect(['ROLLBACK', 'ROLLBACK WORK', "SELECT ';SAVEPOINT a'"].flatMap(savepointCommandsIn)).to.deep.equal([]);
    expect(savepointCommandsIn('/* a tag */ SAVEPOINT "a b"; SELECT 1; RELEASE c -- done')).to.deep.equal([
      { command: 'savepoint', name: 'a b' },
      { command: 'release', name: 'c' },
    ]);
  });

  it('is one statement if its semicolon follows an escaped quote', () => {
    const texts = [String.raw`'it\'s late; retry'`, String.raw`E'it\'s; Ann\'s'`, String.raw`'a\', b = ';'`];
    expect(texts.filter((text) => !fitsInTransaction(`UPDATE t SET a = ${text}`))).to.deep.equal([]);
    expect(mayEndTransaction('DO f()')).to.equal(true);
  });

  it('reads if it inserts what a function of the user gives', () => {
    const values = ['next_no(1)', '"NextNo"()', "nextval('s')", 'now(), $1) ON CONFLICT (a) DO NOTHING RETURNING (a'];
    expect(values.map((each) => isRead(`INSERT INTO t(a) VALUES (${each})`))).to.deep.equal([true, true, false, false]);
  });

  it('is judged by all its statements', () => {
    expect(['SET LOCAL a = 1; UPDATE t SET a = 1', 'SELECT 1; VACUUM'].map(fitsInTransaction)).to.eql([true, false]);
    expect(['ROLLBACK;', 'ROLLBACK; UPDATE t SET a = 1'].map(isRollback)).to.deep.equal([true, false]);
    expect(['SELECT 1; ROLLBACK TO a', "SELECT 'ROLLBACK TO a'"].map(undoesSavepoint)).to.deep.equal([true, false]);
  });
});

describe('statements that begin or end a transaction', () => {
  const BOUNDARIES = {
    COMMIT: [
      'commit',
      'COMMIT AND CHAIN',
      'SELECT 1;commit',
      '-- why\r\nCOMMIT',
      '/* a */ commit work',
      '/* /* */ */ commit',
      '--a\rcommit',
      'SELECT 1 AS é$b$; commit; SELECT 1 AS é$b$',
      '/*!50000 COMMIT */',
      "/* old: /* x */ don't */ COMMIT -- it's",
      "SELECT $é$'$é$; COMMIT; SELECT $é$'$é$",
      String.raw`SELECT E'\'', '\'; COMMIT; SELECT ''`,
    ],
    ROLLBACK: ['rollback', 'ROLLBACK TO a; ROLLBACK'],
    END: ['end', 'SELECT CASE WHEN a THEN 1\nEND; END TRANSACTION'],
    BEGIN: ['begin isolation level serializable'],
    'PREPARE TRANSACTION': ["prepare transaction 'a'"],
  };
  const OTHERS = [
    'ROLLBACK TO SAVEPOINT a',
    'PREPARE a AS SELECT 1',
    "SELECT 'a; commit'",
    String.raw`SELECT 'Ann\'s shift; end of day'`,
    String.raw`SELECT E'Ann\'s; end of Bob\'s', "a\"; commit"`,
    'IF 1 THEN DO 1; END IF',
    'SELECT CASE WHEN a THEN 1\nEND, a AS\ncommit FROM t',
    'DO $$ BEGIN PERFORM 1; END $$',
    'CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END',
    'BEGIN NOT ATOMIC IF a THEN SELECT 1; END IF; END',
  ];

  it('are found', () => {
    for (const [words, texts] of Object.entries(BOUNDARIES))
      for (const sql of texts) expect(boundaryIn(sql), sql).to.equal(words);
  });

  it('are not confused with others', () => expect(OTHERS.filter(boundaryIn)).to.deep.equal([]));
});
