import { expect } from 'chai';
import { withLock } from 'locked-transactional';
import { startPgBouncer } from '../../support/faults/pgbouncer';
import { answerTo } from '../../support/faults/scene';
import type { PeerContext } from '../../support/peer';
import { Barrier, describeRaces, newCounter } from '../../support/race';
import { databaseUrl } from '../../support/stack';

function sellOnLastConnection({ withTransaction, withLock, rows, pause, query }: PeerContext, key: string) {
  return withTransaction(async () => {
    await query('SELECT 1');
    await pause('begun');
    await withLock(key, async () => rows.update(key, (await rows.read(key))! + 1));
  });
}

describe('PgBouncer with one connection to the server', () => {
  let bouncer: Awaited<ReturnType<typeof startPgBouncer>>;
  before(async function () {
    this.timeout(600_000);
    bouncer = await startPgBouncer(await databaseUrl('postgres'), 1);
  });
  after(() => bouncer?.stop());

  const scope = { dialects: ['postgres' as const], redis: true, options: () => ({ url: bouncer.url }) };
  describeRaces('a write under a lock without a guard', scope, (stack, peer) => {
    it("is not stored if it waits in the pooler's queue until the key is lost", async () => {
      const key = await newCounter(stack);
      const read = new Barrier();
      let written!: Promise<string>;
      const late = answerTo(
        withLock({ key, timeoutMs: 1000, leaseMs: 1000 }, async () => {
          const seen = (await stack.rows.read(key))!;
          await read.pass();
          await (written = answerTo(stack.rows.update(key, seen + 10)));
        }),
      );
      await read.reached;
      const rival = peer.run(sellOnLastConnection, key);
      await peer.reached('begun');
      read.open();
      peer.resume('begun');
      await Promise.all([rival, late]);
      await written;
      expect([await late, await stack.rows.read(key)]).to.deep.equal(['TransactionTimeoutError', 1]);
    });
  });
});
