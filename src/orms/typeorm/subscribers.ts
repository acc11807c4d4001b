import type { DataSource, EntitySubscriberInterface } from 'typeorm';
import type { TransactionLink } from '../../contracts/connection';
import { TransactionEndedError } from '../../errors';
import { Mutex } from '../../support/mutex';
import { WaitGroup } from '../../support/wait-group';
import type { Runner } from './runner';
import type { UnfinishedWork } from './unfinished-work';

type Broadcast = (event: string, ...args: unknown[]) => Promise<void>;

interface Check {
  readonly sql: string;
  admit(): Promise<void>;
}

const RELEASED =
  'This statement was refused: its query runner was released before it was sent. Await it before release().';

const checksOfRunners = new WeakMap<Runner, Set<Check>>();

export function hasSubscriber(dataSource: DataSource, listener: keyof EntitySubscriberInterface): boolean {
  return dataSource.subscribers.some((subscriber) => subscriber[listener]);
}

/** TypeORM awaits its `beforeQuery` subscribers before it sends a statement, so the check is repeated after them. */
export function checkAfterSubscribers<T>(runner: Runner, check: Check, send: () => Promise<T>): Promise<T> {
  if (!hasSubscriber(runner.connection, 'beforeQuery')) return send();
  const checks = (checksOfRunners.get(runner) ?? runChecksOn(runner)).add(check);
  return send().finally(() => checks.delete(check));
}

function runChecksOn(runner: Runner): Set<Check> {
  const checks = new Set<Check>();
  // No statement overtakes one that is being checked.
  const turns = new Mutex();
  const broadcaster = runner.broadcaster as { broadcast: Broadcast };
  const { broadcast } = broadcaster;
  broadcaster.broadcast = async (event, ...args) => {
    const due = event === 'BeforeQuery' ? [...checks].find(({ sql }) => sql === args[0]) : undefined;
    if (due) checks.delete(due);
    await broadcast.call(broadcaster, event, ...args);
    await turns.run(async () => due?.admit());
    // TypeORM has the connection in hand by now, which may be another's.
    if (event === 'BeforeQuery' && runner.isReleased) throw new TransactionEndedError(RELEASED);
  };
  checksOfRunners.set(runner, checks);
  return checks;
}

/** Nothing waits for a statement that a subscriber sends past the gate, so it could reach a later transaction. */
export function unlessOvertaken<T>(
  runner: Runner,
  link: TransactionLink,
  work: UnfinishedWork,
  sql: string,
  send: () => Promise<T>,
): Promise<T> {
  if (!hasSubscriber(runner.connection, 'beforeQuery')) return send();
  const { state } = link;
  const { epoch } = work;
  let delayed: WaitGroup | undefined = (work.delayed ??= new WaitGroup());
  const arrive = (): void => (delayed = void delayed?.done());
  const admit = async (): Promise<void> => {
    // By then TypeORM has handed it to the driver.
    process.nextTick(arrive);
    if (work.epoch === epoch && (link.state === state || link.state === 'committed')) return;
    throw new TransactionEndedError(
      'This statement was refused: a subscriber did not await it, and its transaction ended before it was sent. ' +
        'Await it in the subscriber, or run it in afterCommit().',
    );
  };
  delayed.add();
  return checkAfterSubscribers(runner, { sql, admit }, send).finally(arrive);
}
