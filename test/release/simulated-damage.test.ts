import { expect } from 'chai';
import type { FailureKind } from '../simulator/failure';
import { search } from '../simulator/search';
import { Engine } from '../simulator/world/engine';

const MAX_SEEDS = 3000;

/** Damage to the first release, whose source never changes. Each shows that a check can fail. */
const DAMAGE: [kind: FailureKind, detail: RegExp, file: string, text: string, replacement: string][] = [
  ['untrue answer', /not stored/, 'guard/postgres.ts', "command !== 'ROLLBACK'", 'true'],
  ['untrue answer', /is stored/, 'guard/mysql.ts', "run(['ROLLBACK'])", "run(['COMMIT'])"],
  ['left held', /lease/, 'lock/kept-lease.ts', 'this.lease.release()', 'undefined'],
  [
    'left held',
    /timer/,
    'lock/kept-lease.ts',
    'this.released = true;',
    'setTimeout(() => {}, 9000); this.released = true;',
  ],
  ['left held', /lock on/, 'guard/mysql.ts', 'this.held.length === 0', 'true'],
  ['left held', /wait_timeout/, 'guard/mysql.ts', 'releaseAllBut([], undefined)', 'releaseAllBut([], 9000)'],
  ['never settled', /call/, 'transaction/savepoint.ts', 'this.ended.raise(cause);', 'await new Promise(() => {});'],
  ['unhandled rejection', /./, 'transaction/savepoint.ts', 'this.ended.raise(cause);', 'Promise.reject(cause);'],
  ['unexpected error', /TypeError/, 'transaction/savepoint.ts', 'this.ended.raise(cause);', 'this.missing();'],
  ['unknown SQL', /PING/, 'guard/postgres.ts', 'SELECT 1', 'PING'],
  ['needless LockLostError', /./, 'transaction/guards.ts', 'this.leaseMs / 3', 'this.leaseMs * 3'],
  ['failed audit', /./, 'call/begin.ts', 'waiting.length > 0 && database.singleConnection', 'waiting.length > 0'],
  [
    'misused connection',
    /twice/,
    'call/runner.ts',
    'await transaction.release();',
    'await transaction.release(); transaction.connection.release(false);',
  ],
];

describe('on a damaged copy of the first release, the simulator reports', () => {
  for (const [kind, detail, file, text, replacement] of DAMAGE) {
    it(`${kind}, with ${replacement} in ${file}`, async () => {
      for await (const { failures } of search(new Engine('release', [{ file, text, replacement }]), 1, MAX_SEEDS)) {
        if (failures.some((failure) => failure.kind === kind && detail.test(failure.detail))) return;
      }
      expect.fail(`${MAX_SEEDS} schedules did not show it`);
    });
  }
});
