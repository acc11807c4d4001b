import type { AutocommitStatement } from '../../contracts/host';
import { ignore } from '../../support/promises';
import { Cancellation } from '../base/cancellation';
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
  const running = new RunningStatement(sql);
  let unfit = false;
  const cancellation = Cancellation.of(sql, {
    borrowed: true,
    cancel: () => running.session()?.interrupt(),
    close: () => void (unfit = true),
  });
  const send = async (admit: () => Promise<void>): Promise<unknown> => {
    const connection = await borrow((answer) => cancellation?.follow(answer) ?? answer);
    try {
      await admit();
      return await running.follow(Promise.resolve(sendOn(connection.ref)), () => connection.session);
    } finally {
      void Promise.resolve(connection.release(unfit || running.interrupted)).catch(ignore);
    }
  };
  return { cancellation, mayLandAfter: () => cancellation?.unanswered ?? false, send, session: running.session };
}
