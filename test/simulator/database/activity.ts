// The statements that ask a server about its sessions, or end one.
import { KEY_OF_GUARD, SqlError, type Result, type Server } from './server';

type Rows = Result['rows'];

export const NOTES = /^\/\* locked-transactional \[[^*']*\] \*\/ /;
const USED_LOCKS = /IS_USED_LOCK\(SHA2\(.*?'(\w{64})'\), 256\)\)/g;

/** Undefined for any other statement. `asker` is the number of the session that sends it. */
export function askAboutSessions(server: Server, sql: string, asker: number): Rows | undefined {
  return server.world.program.dialect === 'postgres' ? askPostgres(server, sql, asker) : askMysql(server, sql, asker);
}

/** The library also asks about permits that no program here has. */
function holdersOfGuard({ locks }: Server, guard: string) {
  const key = KEY_OF_GUARD.get(guard);
  return key ? locks.holdersOf(key) : [];
}

function askPostgres(server: Server, sql: string, asker: number): Rows | undefined {
  const { locks } = server;
  const holdersOf = (guard: string) => holdersOfGuard(server, guard);
  let match;
  if (sql.includes('pg_stat_clear_snapshot')) return [];
  if (!sql.includes(' FROM pg_')) return undefined;
  if ((match = /pid = (\d+) AND .*state.*'active'/.exec(sql))) return ifRunning(server, match[1]);
  if (sql.includes('pg_blocking_pids')) return locks.waits(asker);
  if ((match = /ARRAY\(SELECT pid FROM pg_locks .*= '(-?\d+)'/.exec(sql))) {
    return [{ pid: asker, holders: `{${holdersOf(match[1]).map(({ session }) => session.id)}}` }];
  }
  if ((match = /^SELECT DISTINCT .* FROM pg_locks .* AND granted AND .* = ANY\('\{(.*)\}'\)/.exec(sql))) {
    return match[1]
      .split(',')
      .flatMap((guard) => holdersOf(guard).map(({ session, shared = false }) => ({ pid: session.id, guard, shared })));
  }
  if ((match = /FROM pg_stat_activity .*\(pid IN \(([\d,]+)\) OR starts_with\(query/.exec(sql))) {
    return showing(server, match[1]).map(({ id, statement }) => ({ pid: id, query: statement, host: 'local' }));
  }
  if (!sql.includes('pg_terminate_backend(pid) AS ended FROM pg_locks')) return undefined;
  for (const [, pid, guard] of sql.matchAll(/\((\d+), '(-?\d+)'::int8\)/g)) {
    const holder = holdersOf(guard).find(({ session }) => session.id === Number(pid));
    holder?.session.end(new SqlError('57P01', 'terminating connection due to administrator command'));
  }
  return [];
}

function ifRunning(server: Server, id: string): Rows {
  return server.sessions.get(Number(id))?.running ? [{ id: Number(id) }] : [];
}

function askMysql(server: Server, sql: string, asker: number): Rows | undefined {
  let match;
  if (sql.includes('innodb_lock_waits')) return server.locks.waits(asker);
  if ((match = /id = (\d+) AND command <> 'Sleep'/.exec(sql))) return ifRunning(server, match[1]);
  if ((match = /processlist WHERE id = (\d+)$/.exec(sql))) {
    return server.sessions.get(Number(match[1]))?.alive ? [{ id: Number(match[1]) }] : [];
  }
  if ((match = /processlist WHERE id IN \(([\d,]+)\) OR /.exec(sql))) {
    return showing(server, match[1]).map(({ id, statement }) => ({ id, info: statement, host: 'local' }));
  }
  if ((match = /^KILL IS_USED_LOCK\(('[^']+')\)$/.exec(sql))) {
    for (const each of server.outside) if (each.statement.includes(match[1])) each.end();
    return [];
  }
  if (!sql.includes('IS_USED_LOCK')) return undefined;
  const holders = Array.from(sql.matchAll(USED_LOCKS), ([, guard]) => holdersOfGuard(server, guard)[0]);
  if (sql.startsWith('SELECT ')) {
    return [Object.fromEntries(holders.map((holder, index) => [`s${index}`, holder?.session.id ?? null]))];
  }
  if (!(match = /^KILL IF\(.* = (\d+), \1, 0\)$/.exec(sql))) return undefined;
  if (holders[0]?.session.id === Number(match[1])) holders[0].session.end(undefined);
  return [];
}

/** The sessions that are listed, and those whose statement has notes. */
function showing({ sessions, outside }: Server, list: string): { id: number; statement: string }[] {
  const wanted = list.split(',').map(Number);
  const open = [...sessions.values()].filter(({ alive }) => alive);
  return [...open, ...outside].filter(({ id, statement }) => wanted.includes(id) || NOTES.test(statement));
}
