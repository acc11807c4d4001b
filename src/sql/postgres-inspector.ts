import type { GuardInspector, HeldGuard } from '../contracts/inspector';
import type { Ask } from './ask';
import { advisoryLockId } from './key-hash';
import { holderAmong, NOTES_START, readNotes, splitNotes, withNotes, type Note } from './notes';
import { IS_GUARD, isDirect, LOCK_ID } from './postgres-activity';
import type { PostgresHints } from './postgres-settings';
import { BACKEND } from './postgres-sql';
import type { SqlChannel, SqlResult } from './sql-channel';

/** Each shows the notes of about eight holders. */
const MAX_NOTE_CONNECTIONS = 8;
const NO_PRIVILEGE = '42501';

export const ALL_GUARDS = `SELECT pid AS pid, ${LOCK_ID}::text AS guard, mode = 'ShareLock' AS shared, granted FROM pg_locks WHERE ${IS_GUARD}`;
const SESSIONS =
  "SELECT pid AS pid, query, coalesce(host(client_addr), 'local') AS host, " +
  '(extract(epoch FROM clock_timestamp() - xact_start) * 1000)::float8 AS age_ms ' +
  'FROM pg_stat_activity WHERE datname = current_database()';

/** What the server knows of a session, and what the session has said of itself. */
export interface SessionView {
  readonly notes: readonly Note[];
  readonly host: unknown;
  readonly ageMs: unknown;
}

export async function viewSessions(ask: Ask, sessions: readonly number[]): Promise<(session: number) => SessionView> {
  const { rows } = await ask(
    `${SESSIONS} AND (pid IN (${[0, ...sessions].join()}) OR starts_with(query, '${NOTES_START}'))`,
  );
  // A pooler hides a session's number from its client, so a note on a ping counts for the session that shows it.
  const notesOf = (row: SqlResult['rows'][number]): Note[] =>
    readNotes(row.query).map((note) =>
      String(row.query).endsWith(BACKEND) ? note : { ...note, session: Number(row.pid) },
    );
  const notes = rows.flatMap(notesOf);
  return (session) => {
    const row = rows.find(({ pid }) => Number(pid) === session);
    return { notes: notes.filter((note) => note.session === session), host: row?.host, ageMs: row?.age_ms };
  };
}

/** `guardOf` is for a caller that knows a guard's number and not its key. What it gives becomes part of the SQL. */
export function postgresInspector(ask: Ask, guardOf: (key: string) => string = advisoryLockId): GuardInspector {
  return {
    async find(keys) {
      const keysById = new Map(keys.map((key) => [guardOf(key), key]));
      const ids = [...keysById.keys()].join();
      const { rows } = await ask(
        `SELECT DISTINCT * FROM (${ALL_GUARDS} AND granted AND ${LOCK_ID} = ANY('{${ids}}')) AS held`,
      );
      return rows.map(({ pid, guard, shared }) => ({
        key: keysById.get(String(guard)) ?? '',
        session: Number(pid),
        shared: shared === true || shared === 't',
      }));
    },
    async identify(guards) {
      const viewOf = await viewSessions(
        ask,
        guards.map(({ session }) => session),
      );
      return guards.map(({ key, session }) => {
        const { notes, host, ageMs } = viewOf(session);
        return holderAmong(notes, guardOf(key), host, ageMs);
      });
    },
    async endSessions(guards) {
      const pairs = guards.map(({ key, session }: HeldGuard) => `(${session}, '${guardOf(key)}'::int8)`).join();
      const held = `granted AND ${IS_GUARD} AND (pid, ${LOCK_ID}) IN (${pairs})`;
      await ask(`SELECT pid AS pid, pg_terminate_backend(pid) AS ended FROM pg_locks WHERE ${held}`).catch(
        explainRefusal,
      );
    },
  };
}

function explainRefusal(cause: unknown): never {
  if ((cause as { code?: unknown }).code !== NO_PRIVILEGE) throw cause;
  const message =
    "This database user may not end the holder's session. Connect as the application's user, or grant pg_signal_backend.";
  throw new Error(message, { cause });
}

/**
 * See `TransactionControl.postNotes`. An idle connection goes on showing its last statement. Behind a pooler it has no
 * session to show it, and only the pings name their holders.
 */
export async function postNotes(
  sql: SqlChannel,
  hints: PostgresHints,
  notes: readonly string[],
  done: AbortSignal,
): Promise<void> {
  if (sql.sessionId === undefined) return;
  if (hints.behindPooler === undefined) {
    const asked = new AbortController();
    const answer = await sql.askOutside?.(BACKEND, asked.signal).finally(() => asked.abort());
    if (!answer) return;
    hints.behindPooler = !isDirect(answer);
  }
  const groups = hints.behindPooler || done.aborted ? [] : splitNotes(notes).slice(0, MAX_NOTE_CONNECTIONS);
  await Promise.all(groups.map((group) => sql.askOutside?.(withNotes(group, BACKEND), done)));
}
