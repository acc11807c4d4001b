// pg's query_timeout ends the wait for a statement, which may have run, may still run, or may never be sent.
import { expect } from 'chai';
import { withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import { openSession } from '../../sql/raw-session';
import { answerTo } from '../../support/faults/scene';
import { startProxy, type Proxy } from '../../support/proxy';
import { Barrier, describeRaces, increment, isBusyFor, newCounter, queued, refuse } from '../../support/race';
import { openStack, type Stack } from '../../support/stack';
import { onOwnConnection } from '../invariant/support/own-connection';

async function impatiently({ options }: Stack, test: (stack: Stack, proxy: Proxy) => Promise<void>): Promise<void> {
  const proxy = await startProxy(options.url!);
  const stack = await openStack({ ...options, url: `${proxy.url}?query_timeout=1000` });
  await test(stack, proxy).finally(async () => {
    proxy.restore();
    await stack.close().finally(() => proxy.close());
  });
}

describeRaces('a RELEASE that times out', { dialects: ['postgres'], redis: false }, (direct) => {
  it('does not silently undo an earlier member of its batch', () =>
    impatiently(direct, async (stack, proxy) => {
      const key = await newCounter(stack);
      const second = async () => {
        // After a failed statement, a member releases its savepoint at once.
        await answerTo(withTransaction({ propagation: 'NESTED' }, () => stack.rows.insert(key, 0).then(refuse)));
        void proxy.once('down', /RELEASE/, 'hold').then(() => setTimeout(() => proxy.restore(), 1400));
      };
      const [first] = await Promise.all(
        (await queued<unknown>(key, [() => increment(stack, key), second])).map(answerTo),
      );
      expect(await stack.rows.read(key)).to.equal(first === 'done' ? 1 : 0);
    }));
});

describeRaces(
  "a ROLLBACK that times out on the user's client",
  { dialects: ['postgres'], orm: 'pg', redis: false },
  (direct) => {
    it("does not leave its work for the connection's next user to commit", () =>
      impatiently(direct, async (stack) => {
        const [key, row] = [await newCounter(stack), await newCounter(stack)];
        const set = (id: string) => `UPDATE counter SET value = 10 WHERE id = '${id}'`;
        const blocker = await openSession('postgres', direct.options.url!);
        await blocker.run('BEGIN', set(row));
        const failing = () =>
          onOwnConnection(stack, async (own) => {
            for (const sql of ['BEGIN', set(key), set(row), 'ROLLBACK']) await answerTo(own.query(sql));
          });
        await answerTo(withLock({ key, guard: true }, failing));
        await blocker.close();
        await Promise.all(Array.from({ length: 3 }, () => withTransaction(() => stack.rows.read(row))));
        expect(await stack.rows.read(key)).to.equal(0);
      }));
  },
);

describeRaces(
  'keeping a guard for a child, if that times out',
  { dialects: ['postgres'], redis: false },
  (direct, peer) => {
    it('leaves no lock on the connection', () =>
      impatiently(direct, async (stack, proxy) => {
        const key = await newCounter(stack);
        const parentEnded = new Barrier();
        let child!: Promise<unknown>;
        void proxy.once('up', /pg_advisory_lock/, 'hold').then(() => setTimeout(() => proxy.restore(), 1400));
        await answerTo(
          withLockedTransaction(key, () => {
            child = answerTo(withTransaction({ propagation: 'NOT_SUPPORTED' }, () => parentEnded.pass()));
          }),
        );
        parentEnded.open();
        await child;
        expect(await isBusyFor(peer, key)).to.equal(false);
      }));
  },
);
