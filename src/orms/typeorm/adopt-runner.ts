import type { DataSource } from 'typeorm';
import type { TransactionLink } from '../../contracts/connection';
import type { DatabaseHost } from '../../contracts/host';
import { PropagationError } from '../../errors';
import { inheritSavepoints } from '../base/raw-savepoints';
import type { Source } from './driver';
import { handStartedOn } from './hand-started';
import { refuseLateWork } from './late-work';
import { isReplica, refuseLocksOn } from './replica';
import type { Runner } from './runner';
import { RunnerConnection } from './runner-connection';
import { RunnerHooks } from './runner-hooks';

/** Ties locks and hooks to a transaction that the user began, until the user commits, rolls back or releases. */
export function adoptRunner(
  dataSource: DataSource,
  source: Source,
  runner: Runner,
  host: DatabaseHost,
): TransactionLink {
  const begun = handStartedOn(runner);
  const { isolation, mayHaveRestarted, snapshotAt = -Infinity, ending } = begun ?? {};
  const refusal = begun?.refusal();
  if (refusal) throw refusal;
  if (ending) {
    throw new PropagationError(
      "The transaction option names a transaction that TypeORM is ending already. Join it earlier, as in an entity's " +
        'subscriber, or begin it with withTransaction().',
    );
  }
  refuseLateWork(runner, source.host);
  const { release } = runner;
  const hooks = RunnerHooks.of(runner);
  let bound = true;
  let rollingBack = false;
  // Only once: a hook may begin the runner's next transaction.
  const unbind = (): void => {
    if (bound) connection.unbind();
    bound = false;
  };
  const rollback = (): Promise<void> => {
    rollingBack = true;
    return endHooks(adopted.rollback().then(unbind));
  };
  const commit = (): Promise<void> =>
    adopted.commit().finally(() => {
      if (adopted.link.state === 'committed') unbind();
      else if (bound) runner.isTransactionActive = true;
    });
  const endHooks = (ended: Promise<void>): Promise<void> => hooks?.endWith(ended, adopted.link) ?? ended;
  const connection: RunnerConnection = RunnerConnection.open(dataSource, source, runner, {
    isolation,
    mayHaveRestarted,
    commit: () => (begun?.forbidden ? Promise.reject(begun.forbidden) : (hooks?.beforeCommit() ?? endHooks(commit()))),
    rollback,
    release: () => rollback().then(() => release.call(runner)),
    handedBack() {
      // After a failure the runner stays bound, for the rollbackTransaction() that callers then send.
      if (rollingBack || adopted.link.state === 'committed') unbind();
    },
  });
  const replica = isReplica(runner);
  if (replica) refuseLocksOn(connection.control);
  const adopted = replica ? host.adopt(connection, false) : host.adopt(connection, snapshotAt === Infinity, snapshotAt);
  if (begun) inheritSavepoints(adopted.link, begun.savepoints);
  if (hooks?.failure) adopted.link.failedLate?.(hooks.failure);
  return adopted.link;
}
