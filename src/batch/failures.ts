import type { Call } from '../engine/call';
import type { Transaction } from '../engine/transaction/transaction';
import { CommitUnknownError, PropagationError, UnexpectedRollbackError } from '../errors';
import { quote } from '../support/quote';

/** What the members of a batch that has failed are told. */
export function sharedError(call: Call, { control, endedBy, failed }: Transaction, error: unknown): unknown {
  if (control.committedEarly) return partlyStored(call, error);
  return endedBy === 'server' ? undoneByServer(call, failed.reason) : error;
}

export function stale({ plan: { method, keys } }: Call): PropagationError {
  return new PropagationError(
    `${method} runs in a batch, and also outside its transaction (REQUIRES_NEW, NOT_SUPPORTED), so a read would miss ` +
      `what was written under ${quote(keys[0])}. Read first, in the method's own transaction, or set batch: false.`,
    { key: keys[0] },
  );
}

function partlyStored({ plan: { keys } }: Call, cause: unknown): CommitUnknownError {
  return new CommitUnknownError(
    `A procedure or DDL may have committed the batch on ${quote(keys[0])}, which then failed, so this call's work may or may not ` +
      'be stored. Read it back under the same key, and set batch: false on the method that sends such SQL.',
    { key: keys[0], cause },
  );
}

function undoneByServer({ plan: { keys } }: Call, cause: unknown): UnexpectedRollbackError {
  return new UnexpectedRollbackError(
    `A statement of one call made the database undo the whole batch on ${quote(keys[0])}, as a deadlock does on MySQL ` +
      'and MariaDB. Nothing was stored. Set retry, or batch: false.',
    { key: keys[0], cause },
  );
}
