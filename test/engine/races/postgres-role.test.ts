import { randomBytes } from 'node:crypto';
import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { Client } from 'pg';
import { urlOf } from '../../support/shared-servers';
import { targets, uniqueKey } from '../../support/stack';
import { describeRaces } from '../../support/race';
import { snapshotCases } from './snapshot-cases';

async function asAdministrator(sql: string): Promise<void> {
  const client = new Client(await urlOf('postgres'));
  await client.connect();
  await client.query(sql).finally(() => client.end());
}

if (targets.some(({ dialect }) => dialect === 'postgres')) {
  describe("REPEATABLE READ as the role's default", () => {
    const [username, password] = [`reader_${randomBytes(6).toString('hex')}`, randomBytes(12).toString('hex')];
    let url: string;
    before(async function () {
      this.timeout(600_000);
      await asAdministrator(`
        CREATE ROLE ${username} LOGIN PASSWORD '${password}' IN ROLE CURRENT_USER;
        ALTER ROLE ${username} SET default_transaction_isolation = 'repeatable read'`);
      url = String(Object.assign(new URL(await urlOf('postgres')), { username, password }));
    });
    after(() => asAdministrator(`REASSIGN OWNED BY ${username} TO CURRENT_USER; DROP ROLE ${username}`));

    const options = () => ({ url, defaults: { waitMs: 30_000 } });
    describeRaces('snapshots', { dialects: ['postgres'], redis: false, options }, (stack, peer) => {
      // These come first, since the first call of a pool does not know the level yet.
      snapshotCases(stack, peer);

      it("runs at the role's level", async () => {
        const show = () => stack.query("SELECT current_setting('transaction_isolation') AS level");
        expect(await withLockedTransaction(uniqueKey(), show)).to.deep.equal([{ level: 'repeatable read' }]);
      });
    });
  });
}
