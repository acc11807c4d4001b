import { hostname } from 'node:os';
import { expect } from 'chai';
import { ask, here, hold } from '../modes/support';
import type { Peer } from '../support/peer';
import { uniqueKey, type Stack } from '../support/stack';
import { cli, HOSTILE, leaseMs, list, printedKey, UNSAFE, untilListed, untilNoNotes, urlsOf } from './support';

export function listingCases(stack: Stack, peer: Peer, redis: boolean, isPostgres: boolean): void {
  it('lists a holder and its waiter under one key', async () => {
    const [key, args] = [uniqueKey(), urlsOf(stack)];
    const holder = await hold(peer, { key, leaseMs });
    const waiter = ask(here(stack), { key });
    const report = await untilListed(args, (each) => each.key === key && each.holders[0]?.pid && each.waiters.length);
    expect(report).to.include({ mode: 'exclusive', cut: false, permits: null });
    expect([report.holders, report.waiters, report.sessions].map(({ length }) => length)).to.deep.equal([1, 1, 1]);
    expect(report.holders[0]).to.include({
      host: hostname(),
      pid: peer.pid,
      method: 'held',
      session: report.sessions[0],
    });
    if (redis) expect(report.waiters[0]).to.include({ pid: process.pid, method: 'held', session: null });
    else expect(report.waiters[0].session).to.be.above(0);

    const { stdout } = await cli(['locks'], {
      env: { DATABASE_URL: stack.options.url, REDIS_URL: (stack.options.redis as string) || undefined },
    });
    expect(stdout).to.match(
      RegExp(`^holds +[\\d.]+s +\\S+ +${peer.pid} +held +${report.sessions[0]} +exclusive +${key}$`, 'm'),
    );
    expect(stdout.includes('No Redis URL was given')).to.equal(!redis);
    expect([await holder.finish(), await waiter.finish()]).to.deep.equal(['done', 'done']);
    expect((await list(args)).filter((each) => each.key === key)).to.deep.equal([]);
  });

  it('lists a semaphore apart from the lock of its name, and evicts it with --permits', async () => {
    const [key, args] = [uniqueKey(), urlsOf(stack)];
    const permits = [await hold(peer, { key, as: 2, leaseMs }), await hold(peer, { key, as: 2, leaseMs })];
    const report = await untilListed(args, (each) => each.key === key && each.sessions.length === 2);
    expect(report).to.include({ mode: 'semaphore', permits: redis ? 2 : null });
    expect(report.holders.map(({ pid }) => pid)).to.deep.equal([peer.pid, peer.pid]);
    const asLock = await cli(['evict', key, '--yes', ...args]);
    expect(asLock.code).to.equal(1);
    expect(asLock.stderr).to.include('add --permits');

    const lock = await hold(peer, { key });
    const { stdout } = await cli(['evict', key, '--permits', '2', '--yes', '--json', ...args]);
    expect(JSON.parse(stdout).evicted.sessions).to.have.members([...report.sessions]);
    expect(JSON.parse(stdout).evicted.guards).to.have.members([...report.guards]);
    // A holder that went on before it heard would send COMMIT, and could not know what became of that.
    await Promise.all(permits.map(({ answer }) => answer));
    const answers = await Promise.all([...permits, lock].map(({ finish }) => finish()));
    expect(answers).to.deep.equal(['LockLostError', 'LockLostError', 'done']);
  });

  it('prints a hostile key and method as text, and takes the key back as printed', async () => {
    const [id, args] = [uniqueKey(), urlsOf(stack)];
    const key = id + HOSTILE;
    const answer = peer.run(
      ({ withLockedTransaction, pause }, key, leaseMs, name) =>
        withLockedTransaction({ key, leaseMs }, { [name]: () => pause(key) }[name]).catch((error) => error.name),
      key,
      leaseMs,
      '\u001b]0;x\u0007\u202e',
    );
    await peer.reached(key);
    expect((await untilListed(args, (each) => each.key === key)).holders[0].method).to.equal('\u001b]0;x\u0007\u202e');
    const printed = await printedKey(args, id);
    expect(printed).not.to.match(/['$`!]/);
    const outcomes = [['locks'], ['locks', '--json'], ['evict', printed, '--yes']];
    for (const command of outcomes) {
      const { code, stdout, stderr } = await cli([...command, ...args]);
      expect(code, stderr).to.equal(0);
      expect(stdout + stderr)
        .to.include(id)
        .and.not.match(UNSAFE);
    }
    expect(await answer).to.equal('LockLostError');
    peer.resume(key);
  });

  it('takes back a key that is too long for a note', async () => {
    const [id, args] = [uniqueKey(), urlsOf(stack)];
    const key = id + 'x'.repeat(600);
    const holder = await hold(peer, { key, leaseMs });
    const report = await untilListed(args, (each) => each.key?.startsWith(id));
    expect([report.cut, report.key === key]).to.deep.equal([!redis, redis]);
    expect((await cli(['evict', await printedKey(args, id), '--yes', ...args])).code).to.equal(0);
    expect(await holder.answer).to.equal('LockLostError');
  });

  if (isPostgres) {
    it('lists sharers', async () => {
      const key = uniqueKey();
      const sharers = await Promise.all([peer, here(stack)].map((side) => hold(side, { key, as: 'shared', leaseMs })));
      const report = await untilListed(
        urlsOf(stack),
        (each) => each.key === key && each.holders.every(({ pid }) => pid),
      );
      expect([report.mode, report.sessions.length]).to.deep.equal(['shared', 2]);
      expect(report.holders.map(({ pid }) => pid)).to.have.members([peer.pid, process.pid]);
      await Promise.all(sharers.map(({ finish }) => finish()));
    });
  }

  if (redis) return;

  it('shows a guard with no note by its number, and evicts it by that', async () => {
    const [key, args] = [uniqueKey(), urlsOf(stack)];
    await untilNoNotes(stack);
    const holder = await hold(peer, { key, leaseMs: 120_000 });
    const waiter = ask(here(stack), { key });
    const report = await untilListed(args, (each) => each.key === null && each.waiters.length);
    expect(report.holders[0]).to.include({ pid: 0, method: '(unknown)', session: report.sessions[0] });
    const printed = await printedKey(args, report.guards[0]);
    expect(printed).to.equal(`guard#${report.guards[0]}`);
    expect((await cli(['evict', printed, '--yes', ...args])).code).to.equal(0);
    expect([await holder.answer, await waiter.finish()]).to.deep.equal(['LockLostError', 'done']);
  });

  it('does not guess between two keys that were cut to the same text', async () => {
    const [id, args] = [uniqueKey(), urlsOf(stack)];
    const holders = await Promise.all([1, 2].map((end) => hold(peer, { key: id + 'x'.repeat(600) + end, leaseMs })));
    const first = await untilListed(args, (each) => each.key?.startsWith(id));
    await untilListed(args, (each) => each.key === first.key && each.guards[0] !== first.guards[0]);
    const { code, stderr } = await cli(['evict', first.key!, '--yes', ...args]);
    expect(code).to.equal(1);
    expect(stderr).to.include(`guard#${first.guards[0]}`);
    expect(await Promise.all(holders.map(({ finish }) => finish()))).to.deep.equal(['done', 'done']);
  });
}
