import { expect } from 'chai';
import { SessionLocks } from '../../src/sql/postgres-session-locks';

const LOCK = "('7')";

describe("PostgreSQL's session locks", () => {
  for (const ending of ['commit', 'rollback'] as const) {
    it(`are unlocked as often as they were taken, also when they are kept through a ${ending}`, async () => {
      const sent: string[] = [];
      const locks = new SessionLocks({
        run: (statements) => (sent.push(...statements), Promise.resolve({ rows: [] })),
        codeOf: () => undefined,
      });
      locks.add([LOCK]);
      locks.add([LOCK]);
      await locks.keep([LOCK]);
      await (ending === 'commit' ? locks.commit({ readOnly: false, leaseMs: 1000 }) : locks.rollback(1000));
      await locks.keep([]);
      await locks.rollback(1000);
      expect(sent.join().match(/pg_advisory_unlock\(/g)).to.have.length(2);
      expect(locks.any).to.equal(false);
    });
  }
});
