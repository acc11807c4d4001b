import { expect } from 'chai';
import * as library from 'locked-transactional';
import { failureOf, refuse, useEmbeddedStack, whileHeld } from '../support/embedded';

/** Each error's HTTP status, and whether it means that the method did not run. */
const ERRORS = {
  LockAcquireError: [undefined, true],
  LockTimeoutError: [429, true],
  LockQueueFullError: [429, true],
  LockUnavailableError: [503, true],
  DeadlockError: [409, true],
  LockLostError: [503, false],
  InvalidKeyError: [undefined, false],
  StaleSnapshotError: [undefined, false],
  UnexpectedRollbackError: [undefined, false],
  TransactionEndedError: [undefined, false],
  CommitUnknownError: [undefined, false],
  TransactionTimeoutError: [undefined, false],
  PropagationError: [undefined, false],
} as const;

describe('errors', () => {
  useEmbeddedStack();

  it('gives each class its own name, its status, the key and the cause', () => {
    const cause = new Error('below');
    for (const [name, [status, acquiring]] of Object.entries(ERRORS)) {
      const error = new library[name as keyof typeof ERRORS]('text', { key: 'k', cause });
      expect(error).to.be.instanceOf(Error).and.include({ name, key: 'k', cause });
      expect([Reflect.get(error, 'status'), Reflect.get(error, 'statusCode')], name).to.deep.equal([status, status]);
      expect(error instanceof library.LockAcquireError, name).to.equal(acquiring);
    }
  });

  it('keeps a key on one line of the message, and whole in the error', async () => {
    const key = 'a\nERROR forged';
    const error = await whileHeld(key, () => failureOf(library.withLock({ key, waitMs: 0 }, refuse)));
    expect(error.key).to.equal(key);
    expect(error.message).to.include('"a\\nERROR forged"').and.not.include('\n');
  });
});
