// PgBouncer gives the server's connection to another client between transactions, so a session lock is not enough.
import { expect } from 'chai';
import { withTransaction } from 'locked-transactional';
import { postgresTargets } from '../../support/faults/inspect';
import { startPgBouncer } from '../../support/faults/pgbouncer';
import { describeRaces, newCounter } from '../../support/race';
import { databaseUrl } from '../../support/stack';
import { auditCases } from './audit-cases';
import { caughtErrorCases } from './caught-error-cases';
import { lostKeyCases } from './lost-key-cases';
import { outlivingCases } from './outliving-cases';
import { POOL_SIZE, Scene } from './support/scene';

describe('PgBouncer in transaction mode', () => {
  let bouncer: Awaited<ReturnType<typeof startPgBouncer>>;
  before(async function () {
    this.timeout(600_000);
    bouncer = await startPgBouncer(await databaseUrl('postgres'), 2 * POOL_SIZE);
  });
  after(() => bouncer?.stop());

  for (const target of postgresTargets) {
    const options = () => ({ url: bouncer.url, poolSize: POOL_SIZE });
    const scope = { orm: target.orm, dialects: [target.dialect], redis: false, options };
    describeRaces('no write outlives its lock', scope, (stack, peer) => {
      const scene = new Scene(stack, peer);
      caughtErrorCases(scene, target);
      lostKeyCases(scene);
      auditCases(scene, target);
      outlivingCases(scene, target);

      it("leaves a slow statement alone while a stranger waits for its parent's row", async () => {
        const key = await newCounter(stack);
        const slow = () => stack.query('DO $$ BEGIN PERFORM pg_sleep(1.2); COMMIT; END $$');
        let stranger!: Promise<unknown>;
        await withTransaction({ waitMs: 200 }, async () => {
          await stack.rows.update(key, 1);
          stranger = scene.outsider.run(`UPDATE counter SET value = 2 WHERE id = '${key}'`);
          await withTransaction({ propagation: 'NOT_SUPPORTED', waitMs: 200 }, slow);
        }).finally(() => stranger);
        expect(await stack.rows.read(key)).to.equal(2);
      });
    });
  }
});
