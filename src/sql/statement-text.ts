// What the text of a user's statement says about it. A function that it calls can still do anything.

const COMMENTS = String.raw`^(?:\s|\(|/\*.*?\*/|--[^\n]*\n)*`;

function startingWith(pattern: string): RegExp {
  return new RegExp(COMMENTS + pattern, 'is');
}

const WRITE = startingWith(String.raw`(?:with\b.*)?\b(?:insert|update|delete|merge|replace|upsert|truncate|call)\b`);
const QUERY_OR_CHANGE = startingWith(String.raw`(?:select|insert|update|delete|merge|replace|with|values|table)\b`);
const INSERT = startingWith(String.raw`insert\b`);
const LOOKS_AT_ROWS = /\b(?:select|update)\b/i;
const QUOTED = /'[^']*'|"[^"]*"|`[^`]*`/g;
const CONTROL = startingWith(
  String.raw`(?:begin|start|commit|rollback|savepoint|release|set|show|select\s+set_config)\b(?!.*\bfrom\b)`,
);
const ROLLBACK = startingWith(String.raw`rollback\b`);
const ROLLBACK_TO_SAVEPOINT = startingWith(String.raw`rollback\s+(?:(?:work|transaction)\s+)?to\b`);

export function isWrite(sql: string): boolean {
  return WRITE.test(sql);
}

/** Whether the rows that exist can affect it. */
export function isRead(sql: string): boolean {
  return INSERT.test(sql) ? LOOKS_AT_ROWS.test(sql.replace(QUOTED, '')) : !CONTROL.test(sql);
}

/** Unlike VACUUM, DDL or a procedure, it means the same in a transaction of its own. */
export function fitsInTransaction(sql: string): boolean {
  return QUERY_OR_CHANGE.test(sql);
}

export function isRollback(sql: string): boolean {
  return ROLLBACK.test(sql);
}

export function undoesSavepoint(sql: string): boolean {
  return ROLLBACK_TO_SAVEPOINT.test(sql);
}
