import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { settlesWithin } from '../../../src/support/promises';
import { dataSourceOf } from '../../engine/invariant/support/own-connection';
import { answerTo } from '../../support/faults/scene';
import { startPeer } from '../../support/peer';
import { startProxy } from '../../support/proxy';
import { increment, incrementIn, newCounter } from '../../support/race';
import { databaseUrl, openStack } from '../../support/stack';

describe('destroy() on MariaDB, whose pool ends the connections that are in use', () => {
  it("keeps the guard under a child's COMMIT", async () => {
    const url = await databaseUrl('mariadb');
    const proxy = await startProxy(url);
    const stack = await openStack({ orm: 'typeorm', dialect: 'mariadb', url: proxy.url });
    const peer = await startPeer({ ...stack.options, url });
    const key = await newCounter(stack);
    const held = proxy.once('up', /COMMIT\b/, 'hold');
    const sale = () => withTransaction({ propagation: 'REQUIRES_NEW' }, () => increment(stack, key));
    const call = answerTo(withLockedTransaction(key, sale));
    await held;
    const destroyed = dataSourceOf(stack).destroy();
    const rival = incrementIn(peer, key);
    // Time enough for a rival that gets in to read the old row.
    await settlesWithin(rival, 500);
    proxy.restore();
    await Promise.allSettled([call, rival, destroyed]);
    await Promise.all([stack.handle.close(), peer.kill(), proxy.close()]);
    expect([await call, await rival]).to.deep.equal(['LockLostError', 1]);
  });
});
