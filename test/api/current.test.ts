import { once } from 'node:events';
import { expect } from 'chai';
import {
  current,
  detach,
  TransactionTimeoutError,
  withLock,
  withLockedTransaction,
  withTransaction,
} from 'locked-transactional';
import { uniqueKey } from '../support/stack';
import { Barrier, failureOf, refuse, Refused, useEmbeddedStack } from '../support/embedded';

describe('current and detach', () => {
  const stack = useEmbeddedStack();

  it('is undefined outside any call, also while one is under way', async () => {
    const barrier = new Barrier();
    const call = withLockedTransaction('k', barrier.pass);
    await barrier.reached;
    const during = current();
    barrier.open();
    await call;
    expect([during, current()]).to.deep.equal([undefined, undefined]);
  });

  it('lists the keys of the chain once each, for as long as they are held', async () => {
    const keys = () => current()?.keys;
    await withLock('b', async () => {
      expect(await withLock(['c', 'b', 'a'], keys)).to.deep.equal(['a', 'b', 'c']);
      expect(keys()).to.deep.equal(['b']);
    });
  });

  it("does not show a parallel call's keys", async () => {
    const [first, second] = [new Barrier(), new Barrier()];
    const look = (key: string, barrier: Barrier) => withLock(key, () => barrier.pass().then(() => current()?.keys));
    const calls = Promise.all([look('a', first), look('b', second)]);
    await Promise.all([first.reached, second.reached]);
    first.open();
    second.open();
    expect(await calls).to.deep.equal([['a'], ['b']]);
  });

  it('has one signal for a call, which a commit leaves alone', async () => {
    const signal = await withLockedTransaction('k', () => {
      expect(current()?.signal).to.equal(current()?.signal);
      return current()?.signal;
    });
    expect(signal?.aborted).to.equal(false);
  });

  it('aborts the signal when the time is up, with the error that the caller gets', async () => {
    let signal!: AbortSignal;
    const call = withTransaction({ timeoutMs: 20 }, () => once((signal = current()!.signal), 'abort'));
    const error = await failureOf(call);
    expect(error).to.be.instanceOf(TransactionTimeoutError);
    expect(signal.reason).to.equal(error);
  });

  it('returns and throws what the detached function does, and then restores the call', async () => {
    await withLock('k', () => {
      expect(detach(() => 7)).to.equal(7);
      expect(() => detach(() => JSON.parse('{'))).to.throw(SyntaxError);
      expect(current()?.keys).to.deep.equal(['k']);
    });
  });

  it('keeps detached work out of the transaction across its awaits', async () => {
    const id = uniqueKey();
    const barrier = new Barrier();
    let detached!: Promise<unknown>;
    const outer = withLockedTransaction('k', () => {
      detached = detach(() => barrier.pass().then(() => withLockedTransaction('k', () => stack.rows.insert(id, 1))));
      return refuse();
    });
    expect(await failureOf(outer)).to.be.instanceOf(Refused);
    barrier.open();
    await detached;
    expect(await stack.rows.read(id)).to.equal(1);
  });
});
