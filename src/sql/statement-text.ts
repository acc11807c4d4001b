// What the text of a user's SQL says about it. A view, an operator or a trigger can still do anything.
import { callsUnknownFunction } from './function-calls';
import { statementsIn } from './split-statements';

const CHANGE = '(?:insert|update|delete|merge|replace|upsert)';
const WRITE = new RegExp(
  String.raw`^(?:with\b.*\b(?<!\b(?:for|key)\s+)${CHANGE}\b(?!\s*\()|(?:explain\b.*\banaly[sz]e|analyze|set\s+statement)\b.*\b(?:${CHANGE}|execute)\b)` +
    String.raw`|^(?:${CHANGE}|truncate|call|do|exec|execute|load|begin\s+not\s+atomic|if|case|loop|while|repeat|for)\b|^copy\b(?:(?!.*\bto\b)|\s*\(.*\b${CHANGE}\b(?!\s*\())`,
  'is',
);
/** In other statements, such as DDL, a name before a bracket is seldom a call. */
const RUNS_EXPRESSIONS = /^(?:select|with|values|set|declare|copy\s*\(|explain\b.*\banaly[sz]e)/is;
const QUERY_OR_CHANGE =
  /^(?:set\s+statement\b.*?\bfor\s+)?(?:select|insert|update|delete|merge|replace|with|values|table|explain|set\s+local)\b/is;
const PLAIN_STATEMENT = /^\s*(?:select|insert|update|delete)\b[^;]*$/i;
const STAYS_IN_TRANSACTION =
  /^(?:set(?!\s+(?:statement|password|default\s+role)\b|.*\bautocommit\b)|show|savepoint|release|rollback|describe|use|get|prepare|deallocate)\b/is;
/** On MySQL and MariaDB these commit implicitly, unless their table is temporary. */
export const DDL = 'create|alter|drop|rename|truncate|lock|analyze|check|optimize|repair|flush|grant|revoke';
const IMPLICIT_COMMIT = new RegExp(
  String.raw`^(?:${DDL}|set\s+(?:password|default\s+role))\b(?!\s+(?:or\s+replace\s+)?temporary\b)`,
  'i',
);
/** Unless they are writes, these change nothing that another session could see. */
const LEAVES_SCHEMA = new RegExp(
  String.raw`^(?:(?:select|with)\b(?!.*\binto\s+(?!@))|(?:create|drop)\s+temp(?!.*\bselect\b)|(?:values|table|explain|show|desc|describe|` +
    String.raw`set|reset|use|pragma|declare|fetch|move|close|copy|prepare|deallocate|lock|unlock|listen|unlisten|notify|analyze|` +
    String.raw`begin|start|commit|end|abort|rollback|savepoint|save|release|xa)\b)`,
  'is',
);
const BLOCK = /^do\b/i;
const DOLLAR_QUOTE = /\$[\w\u0080-\uffff]*\$/g;
const COMMITS_IN_BLOCK = /(?:^|\b(?:begin|then|else|loop)\s+|\bplpy\.|\bspi_)(?:commit|rollback|call)\b/i;
const INSERT = /^insert\b/i;
const LOOKS_AT_ROWS = /\b(?:select|update)\b/i;
const INSERTED_VALUES = /\b(?:values|set)\b.*?(?=\bon\s+conflict\b|\breturning\b|$)/is;
const MAKES_ID = /\b(?:nextval|uuid_generate_v\d|uuidv\d)\s*(?=\()/gi;
const CONTROL = /^(?:xa|begin|start|commit|rollback|savepoint|release|set|show|select\s+set_config)\b(?!.*\bfrom\b)/is;
const TAKES_NO_SNAPSHOT = /^(?:xa|begin|start|set|show|savepoint)\b(?!.*\b(?:snapshot|select)\b)/is;
const CHANGES_SESSION = /^(?:use|lock|set(?!\s+statement\b|\s*@[^@][^,]*$))\b/i;
const ROUTINE = /^(?:set\s+statement\b.*?\bfor\s+)?(?:call|execute|begin|if|case|loop|while|repeat|for)\b/is;
const SET_ISOLATION = /^set\b.*isolation\b/is;
const NEXT_ISOLATION = /^set\s+transaction\b.*\blevel\s+(serializable|\w+\s+\w+)/is;
const SET_AUTOCOMMIT = /^set\b(?!.*\bglobal\b).*\bautocommit\s*:?=\s*(\w+)/is;
const BEGIN = /^(?:start\s+transaction|xa\s+(?:start|begin)|begin(?!\s+not\s+atomic))\b/i;
const END =
  /^(?:xa\s+)?(?:commit|(?<!\s)end(?!\s+(?:if|case|loop|while|repeat|for))|abort|rollback(?!\s+(?:(?:work|transaction)\s+)?to\b))\b(?!.*\band\s+chain\b)/is;
const BOUNDARY =
  /^(?:begin(?!\s+not\s+atomic)|start\s+transaction|prepare\s+transaction|commit|abort|end|rollback(?!\s+(?:(?:work|transaction)\s+)?to\b))\b/is;
const MENTIONS_BOUNDARY = /\b(?:begin|start|commit|end|abort|rollback)\b/i;
const MAY_HAVE_BOUNDARY = /(?:^|[;\n\r/]|!\d*)\s*(?:begin|start|prepare|commit|abort|end|rollback)\b/i;
/** In these, BEGIN and END enclose the statements of a routine. */
const HAS_BLOCK = /\bbegin\s+(?:not\s+)?atomic\b|^create\b.*\bbegin\b|^(?:if|case|loop|while|repeat|for)\b/is;
const COMMIT = /^(?:(?:xa\s+)?commit\b|end(?:\s+(?:work|transaction))?(?:\s+and\s+(?:no\s+)?chain)?\s*$)/i;
const ROLLBACK = /^rollback\b/i;
const ROLLBACK_TO_SAVEPOINT = /^rollback\s+(?:(?:work|transaction)\s+)?to\b/i;
const SAVEPOINT_COMMAND =
  /^\s*(?:(savepoint)|(?:(release)|(rollback)\s+(?:(?:work|transaction)\s+)?to)(?:\s+savepoint)?)\s+("[^"]+"|`[^`]+`|\S+)\s*$/i;

/** For a statement that is given by its name alone. It counts as a read and as a write. */
export const UNKNOWN_SQL = 'SELECT unknown()';

/** Whether it may change rows, by itself or through a function. */
export function isWrite(sql: string): boolean {
  return statementsIn(sql, ' quoted ').some(
    (statement) => WRITE.test(statement) || (RUNS_EXPRESSIONS.test(statement) && callsUnknownFunction(statement)),
  );
}

/** For a transaction that can undo DDL. A kind of statement that is not known counts too. */
export function isWriteOrDdl(sql: string): boolean {
  return isWrite(sql) || statementsIn(sql, ' quoted ').some((statement) => !LEAVES_SCHEMA.test(statement));
}

/** Whether it says itself that it changes rows. */
export function isChange(sql: string): boolean {
  return statementsIn(sql).some((statement) => WRITE.test(statement));
}

export function isImplicitCommit(sql: string): boolean {
  return IMPLICIT_COMMIT.test(statementsIn(sql)[0] ?? '');
}

/** Whether the rows that exist can affect it. */
export function isRead(sql: string): boolean {
  return statementsIn(sql, ' quoted ').some((each) => (INSERT.test(each) ? insertReads(each) : !CONTROL.test(each)));
}

function insertReads(statement: string): boolean {
  return (
    LOOKS_AT_ROWS.test(statement) ||
    callsUnknownFunction(INSERTED_VALUES.exec(statement)?.[0].replace(MAKES_ID, '') ?? '')
  );
}

/** Unlike VACUUM, DDL or a procedure, it means the same in a transaction of its own. */
export function fitsInTransaction(sql: string): boolean {
  const fits = (statement: string): boolean =>
    QUERY_OR_CHANGE.test(statement) || (BLOCK.test(statement) && !blockMayCommit(sql));
  return statementsIn(sql).every(fits);
}

function blockMayCommit(sql: string): boolean {
  const unquoted = sql.replace(DOLLAR_QUOTE, ';');
  const code = unquoted === sql ? sql.replace(/''?/g, (quotes) => (quotes === "'" ? ';' : "'")) : unquoted;
  return statementsIn(code).some((statement) => COMMITS_IN_BLOCK.test(statement));
}

/** For SQL that begins a transaction: whether that may have its snapshot by the end of this very text. */
export function takesSnapshot(sql: string): boolean {
  return !statementsIn(sql).every((statement) => TAKES_NO_SNAPSHOT.test(statement));
}

export function locksRows(sql: string): boolean {
  return statementsIn(sql).some((statement) =>
    /\bfor\s+(?:update|share|no|key)\b|\bin\s+share\s+mode\b/i.test(statement),
  );
}

/** PostgreSQL's DDL that commits several times. If it is stopped, an invalid index or half a partition stays. */
export function runsInStages(sql: string): boolean {
  return statementsIn(sql).some((statement) => /^(?:create|drop|reindex|alter)\b.*\bconcurrently\b/is.test(statement));
}

export function isCommit(sql: string): boolean {
  return statementsIn(sql).some((statement) => COMMIT.test(statement));
}

/** With or without AND CHAIN. */
export function endsTransaction(sql: string): boolean {
  return (
    MENTIONS_BOUNDARY.test(sql) &&
    statementsIn(sql).some((statement) => END.test(statement.replace(/\band\s+chain\b/i, '')))
  );
}

export function isRollback(sql: string): boolean {
  return statementsIn(sql).every((statement) => ROLLBACK.test(statement));
}

// These are asked of every statement, so most are not parsed.

/** On MySQL and MariaDB, as a procedure or DDL may. */
export function mayEndTransaction(sql: string): boolean {
  if (PLAIN_STATEMENT.test(sql)) return false;
  return !statementsIn(sql).every((each) => QUERY_OR_CHANGE.test(each) || STAYS_IN_TRANSACTION.test(each));
}

/** On MySQL and MariaDB. User variables do not count, since they change no other statement's meaning. */
export function changesSession(sql: string): boolean {
  return !PLAIN_STATEMENT.test(sql) && statementsIn(sql).some((statement) => CHANGES_SESSION.test(statement));
}

/** On MySQL and MariaDB: a procedure, a prepared statement or a block, which may hold any SQL. */
export function runsRoutine(sql: string): boolean {
  return !PLAIN_STATEMENT.test(sql) && statementsIn(sql).some((statement) => ROUTINE.test(statement));
}

export function setsIsolation(sql: string): boolean {
  return /isolation/i.test(sql) && statementsIn(sql).some((statement) => SET_ISOLATION.test(statement));
}

/** The level that it gives one transaction, in capitals. */
export function isolationNamedIn(sql: string): string | undefined {
  const named = statementsIn(sql).map((statement) => NEXT_ISOLATION.exec(statement)?.[1]);
  return named.findLast(Boolean)?.toUpperCase().replace(/\s+/, ' ');
}

/** The value that it gives MySQL's `autocommit`, if it gives one. */
export function setsAutocommit(sql: string): boolean | undefined {
  if (!/autocommit/i.test(sql)) return undefined;
  const value = statementsIn(sql)
    .map((statement) => SET_AUTOCOMMIT.exec(statement)?.[1])
    .findLast(Boolean);
  return value === undefined ? undefined : !/^(?:0|off|false)$/i.test(value);
}

/** Whether it leaves a transaction open, if it begins or ends one. */
export function leavesOpen(sql: string): boolean | undefined {
  if (!MENTIONS_BOUNDARY.test(sql)) return undefined;
  const last = statementsIn(sql).findLast((statement) => BEGIN.test(statement) || END.test(statement));
  return last === undefined ? undefined : BEGIN.test(last);
}

export interface SavepointCommand {
  readonly command: string;
  readonly name: string;
}

/** What it does to which savepoints, in lower case. */
export function savepointCommandsIn(sql: string): SavepointCommand[] {
  return statementsIn(sql.toLowerCase(), ' $& ').flatMap((statement) => {
    const [, set, release, rollback, name] = SAVEPOINT_COMMAND.exec(statement) ?? [];
    const command = set ?? release ?? rollback;
    return command && name ? { command, name: name.replace(/["`]/g, '') } : [];
  });
}

export function undoesSavepoint(sql: string): boolean {
  return /rollback/i.test(sql) && statementsIn(sql).some((statement) => ROLLBACK_TO_SAVEPOINT.test(statement));
}

/** The first words of a statement that begins or ends a transaction, with or without AND CHAIN, if there is one. */
export function boundaryIn(sql: string): string | undefined {
  if (!MAY_HAVE_BOUNDARY.test(sql)) return undefined;
  const statements = statementsIn(sql);
  const found = statements.map((statement) => BOUNDARY.exec(statement)?.[0].toUpperCase());
  const hasBlock = statements.some((statement) => HAS_BLOCK.test(statement));
  return found.find((words) => words && !(hasBlock && (words === 'END' || words === 'BEGIN')));
}
