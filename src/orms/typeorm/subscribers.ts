import type { DataSource, EntitySubscriberInterface } from 'typeorm';
import { Mutex } from '../../support/mutex';
import type { Runner } from './runner';

type Broadcast = (event: string, ...args: unknown[]) => Promise<void>;

interface Check {
  readonly sql: string;
  admit(): Promise<void>;
}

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
  };
  checksOfRunners.set(runner, checks);
  return checks;
}
