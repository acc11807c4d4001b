import { rejects } from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { expect } from 'chai';
import {
  afterCommit,
  configure,
  DeadlockError,
  LockedTransactional,
  LockLostError,
  LockTimeoutError,
  withLock,
  withLockedTransaction,
  withTransaction,
} from 'locked-transactional';
import { holdKey } from 'locked-transactional/testing';
import { Reporter } from '../../src/engine/reporter';
import { waitUntil } from '../support/servers/probes';
import { uniqueKey, useStack } from '../support/stack';

class Shop {
  @LockedTransactional('{0}')
  async sell(_key: string, work: () => unknown = () => {}) {
    await work();
  }
}

describe('events', () => {
  const stack = useStack({ orm: 'typeorm', dialect: 'postgres', redis: true });
  const shop = new Shop();
  const no = new Error('no');
  let key: string;
  beforeEach(() => {
    key = uniqueKey();
    stack.events.length = 0;
  });
  const types = (method?: string) =>
    stack.events.filter((event) => !method || event.method === method).map(({ type }) => type);
  const find = (type: string, method?: string) =>
    stack.events.find((event) => event.type === type && (!method || event.method === method)) as Record<string, never>;
  const seen = (type: string) => waitUntil(async () => expect(types()).to.include(type));

  it('tell of a call in order, with its method, keys, id and durations', async () => {
    const began = performance.now();
    let workMs;
    await shop.sell(key, async () => {
      const start = performance.now();
      await stack.query('SELECT pg_sleep(0.03)');
      workMs = performance.now() - start;
    });
    expect(types()).to.deep.equal(['acquired', 'committed', 'released']);
    const { callId } = stack.events[0];
    for (const event of stack.events)
      expect(event).to.deep.include({ method: 'Shop.sell', keys: [key], database: 'default', callId });
    for (const type of ['committed', 'released'])
      expect(find(type).durationMs).to.be.within(workMs, performance.now() - began);
    await shop.sell(key);
    expect(stack.events.at(-1).callId).not.to.equal(callId);
  });

  it('tell of a rollback, a failed hook and a retry, with the error', async () => {
    await rejects(shop.sell(key, () => Promise.reject(no)));
    await withTransaction(() => afterCommit(() => Promise.reject(no)));
    const deadlock = new DeadlockError('crossed');
    await rejects(withTransaction({ retry: 2 }, () => Promise.reject(deadlock)));
    expect(types().join(' ')).to.equal(
      'acquired rolledBack released committed hookFailed rolledBack retried rolledBack',
    );
    expect([find('rolledBack').error, find('hookFailed').error]).to.deep.equal([no, no]);
    expect(find('retried')).to.include({ attempt: 1, error: deadlock });
  });

  it('release the lock of a joined call after the outer commit', async () => {
    await withTransaction(() => shop.sell(key));
    expect(types()).to.deep.equal(['acquired', 'committed', 'released']);
    expect(types('Shop.sell')).to.deep.equal(['acquired', 'released']);
  });

  it('tell of a wait and of a timeout', async () => {
    const held = await holdKey(key);
    const waiting = shop.sell(key);
    await withLock({ key, waitMs: 40, onBusy() {} }, () => {});
    await held.release();
    await waiting;
    expect(find('timedOut').error).to.be.instanceOf(LockTimeoutError);
    expect(find('timedOut').durationMs).to.be.at.least(40);
    expect(types('Shop.sell')).to.deep.equal(['waited', 'acquired', 'committed', 'released']);
    expect(find('waited').waited['queue']).to.be.within(40, find('waited').durationMs);
  });

  it('tell of a wait that a signal ended', async () => {
    const held = await holdKey(key);
    const controller = new AbortController();
    const waiting = withLock({ key, signal: controller.signal }, function cancelled() {});
    controller.abort(no);
    await rejects(waiting, no);
    await held.release();
    expect(types('cancelled')).to.deep.equal(['acquireFailed']);
    expect(find('acquireFailed').error).to.equal(no);
  });

  it('tell of a long hold once, while it lasts, and never of a short one', async () => {
    await withLock({ key, longHoldMs: 20 }, function short() {});
    await withLock({ key, longHoldMs: 50 }, () => seen('longHold'));
    expect(types()).to.deep.equal(['acquired', 'released', 'acquired', 'longHold', 'released']);
    // Node's timers count whole milliseconds, so they can fire just early.
    expect(find('longHold').durationMs).to.be.at.least(48);
  });

  it('tell of a lost lease, though the guard lets the call commit', async () => {
    await withLockedTransaction({ key, leaseMs: 900 }, () => stack.redis.del(`mutex:${key}`).then(() => seen('lost')));
    expect(types()).to.deep.equal(['acquired', 'lost', 'committed', 'released']);
  });

  it('tell of a lost connection', async () => {
    await rejects(
      shop.sell(key, () => stack.query('SELECT pg_terminate_backend(pg_backend_pid())')),
      LockLostError,
    );
    expect(types()).to.deep.equal(['acquired', 'lost', 'rolledBack', 'released']);
  });

  it('go to the diagnostics channel too', async () => {
    const published = [];
    const listener = (event) => published.push(event);
    subscribe('locked-transactional', listener);
    await shop.sell(key).finally(() => unsubscribe('locked-transactional', listener));
    expect(published).to.have.length(3).and.deep.equal(stack.events);
  });

  for (const [how, onEvent] of Object.entries({ throws: () => JSON.parse('{'), rejects: () => Promise.reject(no) })) {
    it(`become a warning, and harm no call, when the listener ${how}`, async () => {
      const handle = configure({ name: 'clumsy', database: stack.database, onEvent });
      const warned = once(process, 'warning');
      await withLockedTransaction({ key, database: 'clumsy' }, () => stack.rows.insert(key, 1));
      await handle.close();
      expect((await warned)[0].message).to.include('The onEvent listener failed');
      expect([await stack.rows.read(key), handle.locks()]).to.deep.equal([1, []]);
    });
  }

  it("keep a listener's failing query out of the transaction", async () => {
    const queries = [];
    const listener = ({ type }) => type === 'acquired' && queries.push(stack.query('SELECT 1 / 0').catch(String));
    subscribe('locked-transactional', listener);
    await withTransaction(() =>
      shop.sell(key, () => Promise.all(queries).then(() => stack.rows.insert(key, 1))),
    ).finally(() => unsubscribe('locked-transactional', listener));
    expect(await queries[0]).to.include('division by zero');
    expect(await stack.rows.read(key)).to.equal(1);
  });

  it('are not built while nobody listens', async () => {
    const handle = configure({ name: 'quiet', database: stack.database, defaults: { longHoldMs: 1 } });
    const { emit } = Reporter.prototype;
    let built = 0;
    Reporter.prototype.emit = () => void (built += 1);
    try {
      await withLockedTransaction({ key, database: 'quiet' }, () => stack.query('SELECT pg_sleep(0.01)'));
      expect(built).to.equal(0);
      await shop.sell(key);
      expect(built).to.equal(3);
    } finally {
      Reporter.prototype.emit = emit;
      await handle.close();
    }
  });
});
