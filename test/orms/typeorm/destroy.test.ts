import { expect } from 'chai';
import type { DataSource } from 'typeorm';
import { startPeer } from '../../support/peer';
import { uniqueKey, useStack } from '../../support/stack';

describe('a DataSource that is destroyed under an open transaction', () => {
  const stack = useStack({ orm: 'typeorm', dialect: 'postgres' });

  // In another process, since the failure is a loop that never yields.
  it('lets the transaction commit first', async () => {
    const peer = await startPeer(stack.options);
    const id = uniqueKey();
    try {
      await peer.run(async (context, id) => {
        const { dataSource } = context as unknown as { dataSource: DataSource };
        let destroyed;
        await context.withLockedTransaction(id, async () => {
          destroyed = dataSource.destroy();
          await context.rows.insert(id, 1);
        });
        await destroyed;
      }, id);
    } finally {
      await peer.kill();
    }
    expect(await stack.rows.read(id)).to.equal(1);
  });
});
