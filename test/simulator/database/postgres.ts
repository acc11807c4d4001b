import { askAboutSessions, NOTES } from './activity';
import { isSameLock, rowLock, type Lock } from './locks';
import { ResultsAccess } from './results-access';
import { parseResultsSql } from './results-sql';
import { parseSelect, type Expression } from './select';
import { keyOfGuard, SqlError, UnknownSql, type Result, type RowStatement } from './server';
import { Session, type Message, type Wakening, type Work } from './session';

const DEADLOCK_TIMEOUT_MS = 1000;
const IDLE_TIMEOUT = 'idle_in_transaction_session_timeout';
const TIMEOUTS = ['lock_timeout', 'statement_timeout', IDLE_TIMEOUT];

const isTrue = (value: unknown): boolean => value === true || value === 'true';

/** PostgreSQL, as far as it decides when a guard is held. */
export class PostgresSession extends Session {
  /** `implicit` is the transaction that a message outside any runs in. */
  #state: 'idle' | 'implicit' | 'open' | 'failed' = 'idle';
  #isolation = '';
  readonly #sessionLocks: Lock[] = [];

  protected *execute(message: Message): Work<Result> {
    this.statement = 'verb' in message ? message.verb : message.join('; ');
    if (this.statement === ';') return { rows: [] };
    try {
      let result: Result = { rows: [] };
      for (const statement of 'verb' in message ? [message] : message) {
        if (this.#state === 'idle') this.#begin('implicit', this.server.world.program.isolation);
        const { rows, command } = yield* this.#run(
          typeof statement === 'string' ? statement.replace(NOTES, '') : statement,
        );
        result = { rows: rows.length > 0 ? rows : result.rows, command };
        if (!this.alive) return result;
      }
      if (this.#state === 'implicit') this.#end('COMMIT', false);
      return result;
    } catch (error) {
      this.#abort();
      throw error;
    }
  }

  protected eviction() {
    const afterMs = Number(this.#setting(IDLE_TIMEOUT));
    return afterMs > 0 ? { afterMs, error: () => new SqlError('25P03', 'idle-in-transaction timeout') } : undefined;
  }

  /** An error drops the locks and settings of the innermost level at once, and not at the ROLLBACK. */
  #abort(): void {
    if (this.#state === 'idle' || !this.alive) return;
    const { name } = this.innermost;
    this.undoFrom(this.levels.length - 1);
    this.#state = this.#state === 'implicit' ? 'idle' : 'failed';
    if (this.#state === 'failed') this.push(name);
  }

  *#run(statement: string | RowStatement): Work<Result> {
    if (typeof statement === 'string') this.log?.(statement);
    else this.log?.(Object.values(statement).join(' '));
    if (this.#state === 'failed' && !(typeof statement === 'string' && /^(ROLLBACK|COMMIT)/.test(statement))) {
      throw new SqlError('25P02', 'current transaction is aborted');
    }
    const onResults = typeof statement === 'string' ? parseResultsSql(statement) : undefined;
    if (typeof statement === 'string' && !onResults && !statement.startsWith('SELECT '))
      return this.#command(statement);
    // Even a SELECT that only waits for a lock takes the snapshot, before it waits.
    this.snapshot ??= this.server.version;
    if (onResults) return yield* this.#results().run(onResults);
    return { rows: yield* typeof statement === 'string' ? this.#select(statement) : this.#access(statement) };
  }

  #command(sql: string): Result {
    let match;
    if ((match = /^(COMMIT|ROLLBACK)( AND CHAIN)?$/.exec(sql))) return this.#end(match[1], match[2] !== undefined);
    if ((match = /^(START|SET) TRANSACTION(?: ISOLATION LEVEL (.+?))?(?:,? READ (?:ONLY|WRITE))?$/.exec(sql))) {
      if (match[1] === 'START') this.#state = 'open';
      if (match[2] && match[2] !== this.#isolation && (this.snapshot !== undefined || this.levels.length > 1)) {
        throw new SqlError('25001', 'the isolation level must be set before any query or savepoint');
      }
      this.#isolation = match[2] ?? this.#isolation;
    } else if ((match = /^(|RELEASE |ROLLBACK TO )SAVEPOINT (\w+)$/.exec(sql))) this.#savepoint(match[1], match[2]);
    else if ((match = /^SET LOCAL (\w+) = '?(\d+)'?$/.exec(sql))) this.#set(match[1], match[2]);
    else if ((match = /^SHOW (\w+)$/.exec(sql))) return { rows: [{ [match[1]]: this.#setting(match[1]) }] };
    else if (sql !== 'SET CONSTRAINTS ALL IMMEDIATE') throw new UnknownSql(sql);
    return { rows: [] };
  }

  #begin(state: 'implicit' | 'open', isolation: string): void {
    this.#state = state;
    this.#isolation = isolation;
    this.push();
  }

  #end(verb: string, chain: boolean): Result {
    if (chain && this.#state === 'implicit') throw new SqlError('25P01', 'AND CHAIN needs a transaction block');
    const command = this.#state === 'failed' ? 'ROLLBACK' : verb;
    this.#state = 'idle';
    if (command === 'ROLLBACK') {
      this.noteLosses('rollback');
      this.undoFrom(0);
    } else if (!this.commit()) throw new SqlError('40001', 'could not serialize access');
    if (chain) this.#begin('open', this.#isolation);
    return { rows: [], command };
  }

  #savepoint(verb: string, name: string): void {
    if (this.#state === 'implicit') throw new SqlError('25P01', 'a savepoint needs a transaction block');
    if (!verb) return this.push(name);
    const index = this.levels.findLastIndex((level) => level.name === name);
    if (index < 0) throw new SqlError('3B001', `savepoint ${name} does not exist`);
    if (verb === 'RELEASE ') return this.mergeFrom(index);
    this.undoFrom(index);
    this.push(name);
    this.#state = 'open';
  }

  #setting(name: string): string {
    if (name === 'transaction_isolation') return this.#isolation.toLowerCase();
    if (name === 'default_transaction_isolation') return this.server.world.program.isolation.toLowerCase();
    if (name === 'server_version') return '15';
    if (!TIMEOUTS.includes(name)) throw new UnknownSql(`the setting ${name}`);
    return this.levels.findLast(({ settings }) => name in settings)?.settings[name] ?? '0';
  }

  #set(name: string, value: string): string {
    if (!TIMEOUTS.includes(name) || !/^\d+$/.test(value)) throw new UnknownSql(`the setting ${name} = ${value}`);
    return (this.innermost.settings[name] = value);
  }

  *#access(statement: RowStatement): Work<Result['rows']> {
    const { row } = statement;
    const snapshot = this.#isolation.startsWith('READ ') ? undefined : this.snapshot;
    if (this.#state === 'open' && this.server.faultAt('statement')) this.#assertGranted('deadlock');
    if (statement.verb === 'read') return [{ value: this.visible(row, snapshot) }];
    if (statement.verb === 'insert' && this.server.read(row)) throw new SqlError('23505', 'duplicate key');
    this.#assertGranted(yield* this.lockRow(row, DEADLOCK_TIMEOUT_MS));
    this.innermost.locks.push(rowLock(row));
    if ((this.server.read(row)?.version ?? 0) > (snapshot ?? Infinity)) {
      throw new SqlError('40001', 'could not serialize access due to concurrent update');
    }
    this.innermost.writes.push(statement);
    return [];
  }

  #results(): ResultsAccess {
    return new ResultsAccess(this.server, {
      session: this,
      levels: this.levels,
      snapshot: () => (this.#isolation.startsWith('READ ') ? undefined : this.snapshot),
      wait: (lock) => this.#awaitLock(lock, this.#deadline()),
    });
  }

  #deadline(): number {
    return this.server.world.scheduler.now + (Number(this.#setting('statement_timeout')) || Infinity);
  }

  *#select(sql: string): Work<Result['rows']> {
    const sessions = askAboutSessions(this.server, sql, this.id);
    if (sessions) return sessions;
    const { columns, where } = parseSelect(sql);
    const deadline = this.#deadline();
    if (where && !isTrue(yield* this.#evaluate(where, deadline))) return [];
    const row: Record<string, unknown> = {};
    for (const { name, expression } of columns) row[name] = yield* this.#evaluate(expression, deadline);
    return [row];
  }

  *#evaluate(expression: Expression, deadline: number): Work<unknown> {
    if ('value' in expression) return expression.value;
    const { call, args } = expression;
    if (call === 'case') {
      let index = 0;
      while (index + 1 < args.length && !isTrue(yield* this.#evaluate(args[index], deadline))) index += 2;
      return index < args.length ? yield* this.#evaluate(args[Math.min(index + 1, args.length - 1)], deadline) : null;
    }
    const values: unknown[] = [];
    for (const arg of args) {
      values.push('value' in arg ? arg.value : yield* this.#evaluate(arg, deadline));
      if (call === 'and' && !isTrue(values.at(-1))) return false;
    }
    const advisory = /^pg_(try_)?advisory_(xact_)?lock(_shared)?$/.exec(call);
    if (!advisory) return this.#call(call, values);
    const lock = { name: keyOfGuard(values[0]), shared: advisory[3] !== undefined };
    if (!advisory[1]) yield* this.#awaitLock(lock, deadline);
    else if (!this.server.locks.tryTake(lock, this)) return false;
    (advisory[2] ? this.innermost.locks : this.#sessionLocks).push(lock);
    return advisory[1] ? true : '';
  }

  #call(name: string, [first, second, third]: unknown[]): unknown {
    if (name === 'and') return true;
    if (name === 'not') return !isTrue(first);
    if (name === 'format' && first === '%s') return second;
    if (name === 'current_setting') return this.#setting(String(first));
    if (name === 'set_config' && isTrue(third)) return this.#set(String(first), String(second));
    if (name === 'pg_backend_pid') return this.id;
    if (!/^pg_advisory_unlock(_shared)?$/.test(name)) throw new UnknownSql(`${name}(${[first, second, third].join()})`);
    const lock = { name: keyOfGuard(first), shared: name.endsWith('_shared') };
    const index = this.#sessionLocks.findIndex((each) => isSameLock(each, lock));
    if (index >= 0) this.server.locks.release(this.#sessionLocks.splice(index, 1)[0], this);
    return index >= 0;
  }

  *#awaitLock(lock: Lock, deadline: number): Work<void> {
    const lockMs = Number(this.#setting('lock_timeout')) || Infinity;
    const statementMs = deadline - this.server.world.scheduler.now;
    const wakening = yield* this.lock(lock, Math.min(lockMs, statementMs), DEADLOCK_TIMEOUT_MS);
    this.#assertGranted(wakening === 'timeout' && statementMs < lockMs ? 'cancelled' : wakening);
  }

  #assertGranted(wakening: Wakening): void {
    if (wakening === 'timeout') throw new SqlError('55P03', 'lock timeout');
    if (wakening === 'deadlock') throw new SqlError('40P01', 'deadlock detected');
    if (wakening === 'cancelled') throw new SqlError('57014', 'statement cancelled');
  }
}
