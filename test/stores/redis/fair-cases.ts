import { expect } from 'chai';
import { withLock, type LockOptions } from 'locked-transactional';
import type { Peer } from '../../support/peer';
import { uniqueKey } from '../../support/stack';
import { ask, until, type Topology } from '../../support/topologies';
import { keysOf, useRig, within } from './rig';

function waitIn(peer: Peer, calls: number, options: LockOptions) {
  const done = peer.run(
    async ({ withLock, tell }, calls, options) => {
      const all = Array.from({ length: calls }, () => withLock({ waitMs: Infinity, ...options }, () => Date.now()));
      tell('asked');
      return Promise.all(all);
    },
    calls,
    options,
  );
  done.catch(() => {});
  return done;
}

/** What a `fair` queue promises, on any store. */
export function fairCases(redis: Topology) {
  const rig = useRig();
  const inQueue = (key: string, pid: number) =>
    until(async () => String(await ask(redis.servers[0], 'ZRANGE', `mutex-queue:${key}`, 0, -1)).includes(`,${pid},`));

  async function hold(key: string) {
    let release!: () => void;
    let held!: Promise<void>;
    await new Promise<void>((entered) => {
      held = withLock(key, () => (entered(), new Promise<void>((resolve) => (release = resolve))));
    });
    rig.afterTest(release);
    return () => (release(), held);
  }

  it('serves calls in the order of arrival, across processes', async () => {
    rig.open(redis.spec);
    const key = uniqueKey();
    const peers = [await rig.peer(redis.spec), await rig.peer(redis.spec)];
    const release = await hold(key);
    const order = [0, 1, 1, 0, 0, 0, 1, 0];
    const calls = [];
    await rig.counter(key);
    for (const index of order) {
      const call = peers[index].run(({ withLock, rows, tell }, key) => {
        const turn = withLock({ key, fair: true, waitMs: 20_000 }, async () => {
          const turns = (await rows.read(key))!;
          await rows.update(key, turns + 1);
          return turns;
        });
        setTimeout(tell, 20, 'asked'); // A redlock orders by the clock, which has to move on.
        return turn;
      }, key);
      calls.push(call);
      await peers[index].reached('asked');
      await inQueue(key, peers[index].pid);
    }
    await release();
    expect(await Promise.all(calls)).to.deep.equal([...order.keys()]);
  });

  const DEATHS = [
    { processes: 1, tickets: 1, leaseMs: 60_000, signal: 'SIGKILL' },
    { processes: 3, tickets: 300, leaseMs: 60_000, signal: 'SIGKILL' },
    { processes: 3, tickets: 20, leaseMs: 450, signal: 'SIGKILL' },
    { processes: 2, tickets: 20, leaseMs: 60_000, signal: 'SIGSTOP' },
  ] as const;

  for (const { processes, tickets, leaseMs, signal } of DEATHS) {
    it(`goes on within a second of ${signal} to ${processes} × ${tickets} waiters, leaseMs: ${leaseMs}`, async () => {
      rig.open(redis.spec);
      const key = uniqueKey();
      const release = await hold(key);
      const victims: Peer[] = [];
      const theirs = [];
      while (victims.length < processes) victims.push(await rig.peer(redis.spec));
      for (const victim of victims) {
        theirs.push(waitIn(victim, tickets, { key, fair: true, leaseMs }));
        await victim.reached('asked');
        await inQueue(key, victim.pid);
      }
      const behind = withLock({ key, fair: true, waitMs: 20_000 }, () => {});
      await inQueue(key, process.pid);
      for (const victim of victims) victim.signal(signal);
      if (signal === 'SIGKILL') await Promise.all(victims.map(({ exited }) => exited));
      await within(1000, () => release().then(() => behind));
      for (const victim of victims) victim.signal('SIGCONT');
      if (signal === 'SIGSTOP') expect((await Promise.all(theirs)).flat()).to.have.length(processes * tickets);
      await until(async () => (await keysOf(redis.servers[0], key)).length === 0, 5000);
    });
  }

  it('does not let a waiter that wakes act on a turn that has passed', async () => {
    rig.open(redis.spec);
    const key = uniqueKey();
    const peer = await rig.peer(redis.spec);
    const release = await hold(key);
    const theirs = waitIn(peer, 1, { key, fair: true });
    await peer.reached('asked');
    await inQueue(key, peer.pid);
    await until(async () => String(await ask(redis.servers[0], 'PUBSUB', 'CHANNELS')) !== '');
    peer.signal('SIGSTOP');
    await release();
    const leftAt = await withLock({ key, fair: true }, async () => {
      peer.signal('SIGCONT');
      await Promise.race([inQueue(key, peer.pid), theirs]);
      return Date.now();
    });
    expect((await theirs)[0]).to.be.at.least(leftAt);
  });
}
