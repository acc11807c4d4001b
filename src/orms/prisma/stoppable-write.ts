import type { AutocommitStatement } from '../../contracts/host';
import { ignore } from '../../support/promises';
import { RunningStatement } from '../base/running-statement';
import type { BareConnection, Follow } from './connection';
import type { TransactionRef } from './internals';

/**
 * Sends raw SQL that commits by itself on a borrowed connection. In Prisma's own hands it could wait for the pool after
 * its check, and nothing could stop it.
 */
export function stoppableWrite(
  sql: string,
  borrow: (follow: Follow) => Promise<BareConnection>,
  sendOn: (ref: TransactionRef) => Promise<unknown>,
): Pick<AutocommitStatement<unknown>, 'cancellation' | 'mayLandAfter' | 'send' | 'session'> {
  let connection: BareConnection;
  let unfit = false;
  const markUnfit = (): void => void (unfit = true);
  const running = new RunningStatement(
    sql,
    { borrowed: true, session: () => connection.session, markUnfit, close: markUnfit },
    true,
  );
  const send = async (admit: () => Promise<void>): Promise<unknown> => {
    connection = await borrow((answer) => running.follow(answer));
    try {
      await admit();
      return await sendOn(connection.ref);
    } finally {
      void Promise.resolve(connection.release(unfit)).catch(ignore);
    }
  };
  return { cancellation: running.cancellation, mayLandAfter: () => running.unanswered, send, session: running.session };
}
