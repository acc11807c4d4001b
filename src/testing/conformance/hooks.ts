import assert from 'node:assert/strict';
import { current } from '../../api/current';
import { withLockedTransaction, withTransaction } from '../../api/functions';
import { afterCommit, afterCompletion, afterRollback, beforeCommit } from '../../api/hooks';
import { ignore } from '../../support/promises';
import { refuse, Refused, type Cases } from './case';

function registerAll(log: unknown[]): void {
  afterCommit(() => log.push('afterCommit'));
  afterRollback(() => log.push('afterRollback'));
  afterCompletion((completion) => log.push(completion));
  beforeCommit(() => log.push('beforeCommit'));
}

export const hookCases: Cases = {
  async 'runs the hooks of a commit, of a rollback, and of no transaction'() {
    const log: unknown[] = [];
    await withTransaction(() => withTransaction(() => registerAll(log)).then(() => log.push('outer')));
    assert.deepEqual(log.splice(0), ['outer', 'beforeCommit', 'afterCommit', 'committed']);
    await withTransaction(() => (registerAll(log), refuse())).catch(ignore);
    assert.deepEqual(log.splice(0), ['afterRollback', 'rolled-back']);
    registerAll(log);
    assert.deepEqual(log, ['afterCommit', 'committed', 'beforeCommit']);
  },

  async 'runs afterCommit after the release, awaited, outside the transaction'({ key, rows, write, isLocked }) {
    const seen: unknown[] = [];
    await withLockedTransaction(key, async () => {
      afterCommit(async () => seen.push(await isLocked(), await rows.read('a'), current()));
      afterCommit(() => withLockedTransaction({ key, waitMs: 0 }, () => seen.push('locked again')));
      await write('a');
    });
    assert.deepEqual(seen, [false, 1, undefined, 'locked again']);
  },

  async 'reports a hook that throws, and changes nothing else'({ write, events, assertStored }) {
    await withTransaction(() => {
      afterCommit(refuse);
      afterCommit(() => write('a'));
    });
    assert.ok(events.some((event) => event.type === 'hookFailed' && event.error instanceof Refused));
    await assertStored('a');
  },

  async 'lets beforeCommit write, and veto'({ write, assertStored }) {
    await withTransaction(() => beforeCommit(() => beforeCommit(() => write('a'))));
    await assert.rejects(
      withTransaction(() => beforeCommit(() => write('b').then(refuse))),
      Refused,
    );
    await assertStored('a');
  },

  async 'drops the hooks of a savepoint that was undone'() {
    const log: unknown[] = [];
    await withTransaction(async () => {
      await withTransaction({ propagation: 'NESTED' }, () => (registerAll(log), refuse())).catch(ignore);
      await withTransaction({ propagation: 'NESTED' }, () => afterCommit(() => log.push('kept')));
      log.push('outer');
    });
    assert.deepEqual(log, ['outer', 'kept']);
  },
};
