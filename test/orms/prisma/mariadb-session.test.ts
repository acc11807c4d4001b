import { expect } from 'chai';
import { startPeer } from '../../support/peer';
import { newCounter, until } from '../../support/race';
import { useStack } from '../../support/stack';

describe('a Prisma session on MariaDB that has gone', () => {
  const stack = useStack({ orm: 'prisma', dialect: 'mariadb' });
  const sleepers = () => stack.query("SELECT id FROM information_schema.processlist WHERE state = 'User sleep'");

  it('does not end the process when timeoutMs cancels its statement', async () => {
    const [peer, key] = [await startPeer(stack.options), await newCounter(stack)];
    try {
      const call = peer.run(
        ({ withLockedTransaction, query }, key) =>
          withLockedTransaction({ key, timeoutMs: 1000 }, () => query('SELECT SLEEP(20) AS s')).catch(() => 'failed'),
        key,
      );
      await until('the statement runs', async () => (await sleepers()).length > 0);
      // After this pause, timers run before the closed socket is noticed.
      await peer.run(({ tell }) => {
        setImmediate(() => (tell('paused'), Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500)));
      });
      await peer.reached('paused');
      await stack.handle.evict(key);
      expect(await call).to.equal('failed');
      await peer.run(
        ({ withLockedTransaction, query }, key) => withLockedTransaction(key, () => query('DO SLEEP(0.5)')),
        key,
      );
    } finally {
      await peer.kill();
    }
  });
});
