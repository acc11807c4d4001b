import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect } from 'chai';
import {
  configure,
  LockTimeoutError,
  LockUnavailableError,
  withLock,
  withLockedTransaction,
  withTransaction,
  type LockEvent,
} from 'locked-transactional';
import { uniqueKey } from '../support/stack';
import { Barrier, failureOf, refuse, Refused, useEmbeddedStack, whileHeld } from '../support/embedded';

describe('before configure', () => {
  it('rejects a call with the line to add, and has loaded no optional peer', async () => {
    const args = ['-r', require.resolve('../support/register.cjs'), require.resolve('./unconfigured-main')];
    const { message, peers } = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout);
    expect(message).to.include('Shop.buy').and.include('configure({ database: typeormDatabase(dataSource)');
    expect(peers).to.deep.equal([]);
  });
});

describe('configure', () => {
  const stack = useEmbeddedStack();

  it('names the configurations that exist when a call asks for another', async () => {
    const { message } = await failureOf(withTransaction({ database: 'billing' }, refuse));
    expect(message).to.include('configure({ name: "billing", ').and.include('"default"');
  });

  it('gives its defaults to calls that do not say otherwise', async () => {
    configure({ database: stack.database, defaults: { waitMs: 7 } });
    await whileHeld('k', async () => {
      expect((await failureOf(withLock({ key: 'k', waitMs: undefined }, refuse))).message).to.include('within 7 ms');
      expect((await failureOf(withLock({ key: 'k', waitMs: 0 }, refuse))).message).to.include('within 0 ms');
    });
  });

  it('replaces the configuration of the same name', async () => {
    const [before, after]: LockEvent[][] = [[], []];
    const replaced = configure({ database: stack.database, onEvent: (event) => before.push(event) });
    configure({ database: stack.database, onEvent: (event) => after.push(event) });
    await replaced.close();
    const id = uniqueKey();
    const failing = withLockedTransaction(id, () => stack.rows.insert(id, 1).then(refuse));
    expect(await failureOf(failing)).to.be.instanceOf(Refused);
    expect(await stack.rows.read(id)).to.equal(undefined);
    expect(before).to.deep.equal([]);
    expect(after.map(({ type }) => type)).to.include('rolledBack');
  });

  it('keeps a holder of the replaced configuration in its lock and its transaction', async () => {
    configure({ database: stack.database });
    const key = uniqueKey();
    const barrier = new Barrier();
    const holder = withLockedTransaction(key, async () => {
      await barrier.pass();
      await withLockedTransaction({ key, waitMs: 0 }, () => stack.rows.insert(key, 1));
      await refuse();
    });
    await barrier.reached;
    configure({ database: stack.database });
    const outsider = await failureOf(withLock({ key, waitMs: 0 }, refuse));
    barrier.open();
    expect(await failureOf(holder)).to.be.instanceOf(Refused);
    expect(outsider).to.be.instanceOf(LockTimeoutError);
    expect(await stack.rows.read(key)).to.equal(undefined);
  });

  it('leaves the configuration in place when its replacement is refused', async () => {
    configure({ database: stack.database });
    expect(() => configure({ database: stack.database, defaults: { leaseMs: 0 } })).to.throw(TypeError);
    expect(await withLockedTransaction('k', () => 'done')).to.equal('done');
  });

  it('lets a holder finish at close(), refuses new calls, and leaves the database open', async () => {
    const handle = configure({ database: stack.database });
    const key = uniqueKey();
    const barrier = new Barrier();
    const log: string[] = [];
    const holder = withLockedTransaction(key, async () => {
      await barrier.pass();
      await withLock('inner', () => stack.rows.insert(key, 1));
      log.push('finished');
    });
    await barrier.reached;
    const closed = handle.close().then(() => log.push('closed'));
    const newcomer = await failureOf(withLock('other', refuse));
    barrier.open();
    await Promise.all([holder, closed, handle.close()]);
    expect(newcomer).to.be.instanceOf(LockUnavailableError);
    expect(log).to.deep.equal(['finished', 'closed']);
    expect(await stack.rows.read(key)).to.equal(1);
  });
});
