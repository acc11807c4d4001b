import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { expect } from 'chai';
import { configure, withLock, withLockedTransaction, withTransaction } from 'locked-transactional';
import type { Backend } from '../../support/backends/backend';
import { answerTo } from '../../support/faults/scene';
import { startProxy } from '../../support/proxy';
import { describeRaces, increment, isBusyFor, newCounter, SERVERS } from '../../support/race';
import { startOwnServer } from '../../support/servers';
import type { Stack } from '../../support/stack';

const database = 'other';

/** Runs the test with a second configuration, whose settings give that address wherever they lead. */
async function withOther(
  { options }: Stack,
  url: string,
  address: string | undefined,
  test: (other: Stack) => Promise<void>,
) {
  const backend: Backend = await require(`../../support/backends/${options.orm}`).open({
    ...options,
    url,
    poolSize: 3,
    guard: true,
  });
  if (address) Object.defineProperty(backend.database, 'address', { value: address });
  const handle = configure({ name: database, database: backend.database });
  await test(backend as Stack).finally(() => handle.close().then(backend.close));
}

describeRaces('two configurations', { dialects: SERVERS, redis: false }, (stack, peer) => {
  it('each get a guard if one address leads to two servers', async () => {
    const server = await startOwnServer(stack.options.dialect as 'postgres');
    const key = await newCounter(stack);
    const inner = [
      () => withLock({ key, guard: true }, () => isBusyFor(peer, key)),
      () => withLockedTransaction(key, () => isBusyFor(peer, key)),
      () => withTransaction(() => withLockedTransaction(key, () => isBusyFor(peer, key))),
    ];
    await withOther(stack, server.url, stack.database.address, async () => {
      for (const hold of inner) expect(await withLock({ key, database, guard: true }, hold)).to.equal(true);
      expect(await withLockedTransaction({ key, database }, inner[1])).to.equal(true);
    }).finally(() => server.stop());
  });

  it('are one database if two addresses lead to one server', async () => {
    const proxy = await startProxy(stack.options.url!);
    const key = await newCounter(stack);
    await withOther(stack, proxy.url, undefined, async () => {
      const call = withTransaction(() => withLockedTransaction({ key, database }, () => increment(stack, key)));
      expect([await answerTo(call), await stack.rows.read(key)]).to.deep.equal(['PropagationError', 0]);
    }).finally(() => proxy.close());
  });

  it("cannot lock, with no transaction, a key of each other's open transaction", async () => {
    const key = await newCounter(stack);
    await withOther(stack, stack.options.url!, undefined, async () => {
      for (const guard of [false, true]) {
        const inner = () => answerTo(withLock({ key, database, guard }, () => {}));
        expect(await withLockedTransaction(key, inner)).to.equal('DeadlockError');
      }
    });
  });

  it("re-enter the key of each other's guard in one database", async () => {
    const key = await newCounter(stack);
    await withOther(stack, stack.options.url!, undefined, async (other) => {
      await withLock({ key, guard: true }, () => withLockedTransaction({ key, database }, () => increment(other, key)));
    });
    expect(await stack.rows.read(key)).to.equal(1);
  });
});

describeRaces(
  'a lock that joins the transaction of another database',
  { dialects: ['postgres'], redis: false },
  (stack) => {
    const name = `other_${randomUUID().slice(0, 8)}`;
    beforeEach(() => stack.query(`CREATE DATABASE ${name}`));
    afterEach(() => stack.query(`DROP DATABASE ${name} WITH (FORCE)`));
    const inOther = (work: () => Promise<unknown>) => {
      const url = Object.assign(new URL(stack.options.url!), { pathname: name }).href;
      return withOther(stack, url, undefined, async () => void (await withTransaction({ database }, work)));
    };

    it('does not re-enter the key of a suspended transaction of its own', async () => {
      const key = await newCounter(stack);
      const child = () => withTransaction({ propagation: 'NOT_SUPPORTED' }, () => withLock(key, () => {}));
      expect(await answerTo(inOther(() => withLockedTransaction(key, child)))).to.equal('DeadlockError');
    });

    it('warns that it covers one process in its own', async () => {
      const key = await newCounter(stack);
      const warned = once(process, 'warning');
      await inOther(() => withLock(key, () => stack.rows.read(key)));
      expect((await warned)[0].message).to.include('this process only');
    });
  },
);
