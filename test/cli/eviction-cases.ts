import { expect } from 'chai';
import { getsIn, here, hold } from '../modes/support';
import type { Peer } from '../support/peer';
import { uniqueKey, type Stack } from '../support/stack';
import { cli, leaseMs, untilListed, untilNoNotes, urlsOf } from './support';

export function evictionCases(stack: Stack, peer: Peer, redis: boolean, isPostgres: boolean): void {
  const untilNamed = (key: string, since = 0): Promise<unknown> =>
    untilListed(
      urlsOf(stack),
      ({ key: listed, holders: [first] }) => listed === key && first?.pid && first.heldMs <= Date.now() - since,
    );

  it('shows the holder, and evicts it only after a yes', async () => {
    const key = uniqueKey();
    const args = ['evict', key, ...urlsOf(stack)];
    const holder = await hold(peer, { key, leaseMs }, key);
    await untilNamed(key);
    const noTerminal = await cli(args);
    expect(noTerminal.code).to.equal(1);
    expect(noTerminal.stderr).to.include('Add --yes');
    for (const typed of ['n\n', '\n', 'yes, but\n', undefined]) {
      const { code, stderr } = await cli(args, { answer: () => typed });
      expect(code).to.equal(1);
      expect(stderr).to.match(RegExp(`${peer.pid} +held[^]*Evict this holder\\? .*Nobody was evicted`));
    }
    expect(await getsIn(here(stack), { key })).to.equal(false);
    const { code, stdout, stderr } = await cli(args, { answer: () => 'y\n' });
    expect(code, stderr).to.equal(0);
    expect(stdout).to.equal(`Evicted. Database sessions ended: 1. Leases freed: ${Number(redis)}.\n`);
    expect(await getsIn(here(stack), { key })).to.equal(true);
    expect([await holder.finish(), await stack.rows.read(key)]).to.deep.equal(['LockLostError', undefined]);
  });

  for (const named of redis ? [true] : [true, false]) {
    it(`spares the next call on the same connection, ${named ? 'with the same' : 'with no'} name`, async () => {
      const key = uniqueKey();
      const take = async (): ReturnType<typeof hold> => {
        const askedAt = Date.now();
        const holder = await hold(peer, { key, leaseMs: named ? leaseMs : 120_000 });
        // The note of the call before may still be shown. Only PostgreSQL can tell that it is out of date.
        if (named) await untilNamed(key, isPostgres ? 0 : askedAt);
        return holder;
      };
      await untilNoNotes(stack);
      let holder = await take();
      const answer = async (): Promise<string> => {
        await holder.finish();
        holder = await take();
        return 'y\n';
      };
      const { code, stderr } = await cli(['evict', key, ...urlsOf(stack)], { answer });
      expect([code, await holder.finish()]).to.deep.equal([1, 'done']);
      expect(stderr).to.match(named || isPostgres ? /have changed/ : /have changed|add --yes/);
    });
  }

  if (!redis) {
    it('evicts a guarded plain lock that names itself while the question is open', async () => {
      const key = uniqueKey();
      const holder = await hold(peer, { key, leaseMs, plain: true, guard: true });
      const answer = (): Promise<string> => untilNamed(key).then(() => 'yes\n');
      const { code, stderr } = await cli(['evict', key, ...urlsOf(stack)], { answer });
      expect([code, await holder.answer], stderr).to.deep.equal([0, 'LockLostError']);
    });
    return;
  }

  it('evicts a frozen holder', async () => {
    const key = uniqueKey();
    const holder = await hold(peer, { key, leaseMs: 120_000 }, key);
    peer.signal('SIGSTOP');
    try {
      expect((await cli(['evict', key, '--yes', ...urlsOf(stack)])).code).to.equal(0);
      expect(await getsIn(here(stack), { key })).to.equal(true);
    } finally {
      peer.signal('SIGCONT');
    }
    expect([await holder.finish(), await stack.rows.read(key)]).to.deep.equal(['LockLostError', undefined]);
  });

  it('says what Redis alone cannot do, and the holder still stores nothing', async () => {
    const key = uniqueKey();
    const args = ['--redis', String(stack.options.redis)];
    const holder = await hold(peer, { key, leaseMs }, key);
    expect((await cli(['locks', ...args])).stdout)
      .to.include(key)
      .and.include('No database URL was given');
    const { code, stdout } = await cli(['evict', key, '--yes', ...args]);
    expect(code).to.equal(0);
    expect(stdout).to.include('no database session can be found or ended');
    expect([await holder.finish(), await stack.rows.read(key)]).to.deep.equal(['LockLostError', undefined]);
  });
}
