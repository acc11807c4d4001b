import type { AutocommitStatement } from '../../contracts/host';
import { ignore } from '../../support/promises';
import { Cancellation } from '../base/cancellation';
import type { BareConnection, Follow } from './connection';
import type { TransactionRef } from './internals';

/**
 * Sends raw SQL that commits by itself on a borrowed connection. In Prisma's own hands it could wait for the pool after
 * its check, and nothing could stop it. Gives nothing for SQL that need not be stopped.
 */
export function stoppableWrite(
  sql: string,
  borrow: (follow: Follow) => Promise<BareConnection>,
  sendOn: (ref: TransactionRef) => Promise<unknown>,
): Pick<AutocommitStatement<unknown>, 'cancellation' | 'mayLandAfter' | 'send'> | undefined {
  let running: BareConnection | undefined;
  let unfit = false;
  const cancellation = Cancellation.of(sql, {
    borrowed: true,
    cancel: () => running?.cancel(),
    close: () => void (unfit = true),
  });
  if (!cancellation) return undefined;
  const send = async (admit: () => Promise<void>): Promise<unknown> => {
    const connection = await borrow((answer) => cancellation.follow(answer));
    try {
      await admit();
      running = connection;
      return await sendOn(connection.ref);
    } finally {
      running = undefined;
      // A cancellation that is on its way would hit the connection's next user.
      void Promise.resolve(connection.release(unfit || cancellation.sent)).catch(ignore);
    }
  };
  return { cancellation, mayLandAfter: () => cancellation.unanswered, send };
}
