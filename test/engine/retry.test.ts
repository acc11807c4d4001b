import { expect } from 'chai';
import {
  afterCommit,
  afterRollback,
  detach,
  withLock,
  withLockedTransaction,
  withTransaction,
  type LockEvent,
} from 'locked-transactional';
import { Barrier, failureOf, refuse, Refused, useApp } from '../orms/typeorm/app';

describe('retry on postgres', () => {
  const events: LockEvent[] = [];
  const app = useApp('postgres', {}, { onEvent: (event) => events.push(event) });
  const retries = () => events.flatMap((event) => (event.type === 'retried' ? [event] : []));
  const SNAPSHOT = { isolation: 'REPEATABLE READ' } as const;
  let id: number;
  let attempts: number;

  beforeEach(async () => {
    ({ id } = await app.authors.save({ name: '' }));
    attempts = events.length = 0;
  });

  /** Appends to the row, after another transaction has changed it during each of the first attempts. */
  async function append(conflicts: number) {
    const { name } = await app.authors.findOneByOrFail({ id });
    if (++attempts <= conflicts) await detach(() => app.authors.update(id, { name: `${name}-` }));
    await app.authors.update(id, { name: `${name}+` });
  }

  /** Two calls that each take one thing and then the other's. */
  function cross(take: (what: string) => Promise<unknown>) {
    const barriers = [new Barrier(), new Barrier()];
    void Promise.all(barriers.map(({ reached }) => reached)).then(() => barriers.forEach((barrier) => barrier.open()));
    const call = (first: string, second: string, { pass }: Barrier) =>
      withTransaction({ retry: true }, () =>
        take(first)
          .then(pass)
          .then(() => take(second)),
      );
    return Promise.all([call('a', 'b', barriers[0]), call('b', 'a', barriers[1])]);
  }

  it('is off unless asked for', async () => {
    expect(await failureOf(withTransaction(SNAPSHOT, () => append(1)))).to.include({ code: '40001' });
    expect(attempts).to.equal(1);
  });

  it('reruns after a serialization failure, with the commit hooks of the last attempt only', async () => {
    const ran: string[] = [];
    await withLockedTransaction({ key: 'key', retry: true, ...SNAPSHOT }, () => {
      const attempt = attempts + 1;
      afterCommit(() => ran.push(`commit ${attempt}`));
      afterRollback(() => ran.push(`rollback ${attempt}`));
      return append(2);
    });
    expect([await app.names(), ran]).to.deep.equal([['--+'], ['rollback 1', 'rollback 2', 'commit 3']]);
  });

  it('reruns after a serialization failure at COMMIT', async () => {
    const countAndAdd = async () => app.add(String(await app.authors.count()));
    await withTransaction({ retry: true, isolation: 'SERIALIZABLE' }, async () => {
      await countAndAdd();
      if (++attempts === 1) await detach(() => withTransaction({ isolation: 'SERIALIZABLE' }, countAndAdd));
    });
    expect(await app.names()).to.deep.equal(['', '1', '2']);
    expect(retries()[0].error).to.include({ query: 'COMMIT' });
  });

  it('backs off within its bounds, and then gives the last error', async () => {
    const retry = { attempts: 4, delayMs: 10, maxDelayMs: 25 };
    expect(await failureOf(withTransaction({ retry, ...SNAPSHOT }, () => append(Infinity)))).to.include({
      code: '40001',
    });
    expect([attempts, retries().length]).to.deep.equal([4, 3]);
    [10, 20, 25].forEach((most, index) => expect(retries()[index].delayMs).to.be.within(most / 2, most));
  });

  it('reruns the victim of a deadlock among rows', async () => {
    await Promise.all([app.add('a'), app.add('b')]);
    await cross((name) => app.authors.update({ name }, { name }));
    expect(retries()[0].error).to.include({ code: '40P01' });
  });

  it('reruns the victim of a deadlock among keys', async () => {
    await cross((key) => withLockedTransaction(key, () => app.add(key)));
    expect(retries()[0].error).to.include({ name: 'DeadlockError' });
    expect(await app.names()).to.deep.equal(['', 'a', 'a', 'b', 'b']);
  });

  for (const propagation of ['REQUIRED', 'NESTED'] as const) {
    it(`leaves the rerun of a ${propagation} call to the outermost one`, async () => {
      const inner = () => withTransaction({ retry: true, propagation }, () => append(1));
      await failureOf(withTransaction(SNAPSHOT, inner));
      expect(attempts).to.equal(1);
      attempts = 0;
      await withTransaction({ retry: true, ...SNAPSHOT }, inner);
      expect([attempts, await app.names()]).to.deep.equal([2, ['--+']]);
    });
  }

  it('reruns a method that swallowed the conflict', async () => {
    await withTransaction({ retry: true, ...SNAPSHOT }, () => append(1).catch(() => {}));
    expect(await app.names()).to.deep.equal(['-+']);
  });

  it('never reruns for another error', async () => {
    expect(await failureOf(withTransaction({ retry: true }, () => append(0).then(refuse)))).to.be.instanceOf(Refused);
    expect(attempts).to.equal(1);
  });
});

describe('retry as a default', () => {
  const app = useApp('postgres', {}, { defaults: { retry: true } });

  it('does not repeat the transaction of a remove(), which has changed its entity', async () => {
    const author = await app.authors.save({ name: '' });
    let attempts = 0;
    const conflict = "DO $$ BEGIN RAISE EXCEPTION USING ERRCODE = '40001'; END $$";
    app.dataSource.subscribers.push({ beforeRemove: ({ manager }) => ((attempts += 1), manager.query(conflict)) });
    const error = await failureOf(withLock('author', () => app.authors.remove(author)));
    expect(error).to.include({ code: '40001' });
    expect(attempts).to.equal(1);
  });
});
