import { expect } from 'chai';
import { afterRollback, current, withLockedTransaction } from 'locked-transactional';
import { answerTo } from '../../support/faults/scene';
import { Barrier, describeRaces, newCounter, SERVERS, until } from '../../support/race';
import { HOLDERS } from './support/holders';

describeRaces('a method that has been evicted', { dialects: SERVERS, redis: false }, (stack) => {
  for (const [holder, hold] of Object.entries(HOLDERS)) {
    it(`stores nothing in a listener of its signal, in ${holder}`, async () => {
      const key = await newCounter(stack);
      const barrier = new Barrier();
      let written: Promise<string> | undefined;
      const saveProgress = () => (written = answerTo(stack.rows.update(key, 9)));
      const call = answerTo(
        hold(key, () => (current()!.signal.addEventListener('abort', saveProgress), barrier.pass())),
      );
      await barrier.reached;
      await stack.handle.evict(key);
      expect(await written!.finally(() => barrier.open())).not.to.equal('done');
      expect([await call, await stack.rows.read(key)]).to.deep.equal(['LockLostError', 0]);
    });
  }

  it('can still register an afterRollback hook that returns a lazy query', async () => {
    const key = await newCounter(stack);
    const barrier = new Barrier();
    const lazy = { then: (...settle: []) => stack.rows.update(key, 1).then(...settle) };
    const call = answerTo(withLockedTransaction(key, () => barrier.pass().then(() => afterRollback(() => lazy))));
    await barrier.reached;
    await stack.handle.evict(key).then(() => call);
    barrier.open();
    await until('the hook has written', () => stack.rows.read(key));
  });
});
