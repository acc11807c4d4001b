import { MAX_TIMER_MS } from '../../support/clock';
import type { Client, TransactionRef } from './internals';

/** Opens an interactive transaction without Prisma's limits, which would cut in behind `waitMs` and `timeoutMs`. */
export async function startTransaction(client: Client, options?: object): Promise<TransactionRef> {
  const info = await client._engine.transaction(
    'start',
    {},
    { maxWait: MAX_TIMER_MS, timeout: MAX_TIMER_MS, ...options },
  );
  return { kind: 'itx', ...info };
}

export async function endTransaction(client: Client, ref: TransactionRef, how: 'commit' | 'rollback'): Promise<void> {
  await client._engine.transaction(how, {}, ref);
}
