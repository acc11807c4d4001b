import { expect } from 'chai';
import { Barrier, describeRaces, failureOf, incrementIn, newCounter, SERVERS } from '../../support/race';
import { openStack, type Stack } from '../../support/stack';
import { HOLDERS } from './support/holders';

const WRITES: Record<string, (stack: Stack, key: string) => Promise<unknown>> = {
  'a statement': ({ rows }, key) => rows.update(key, 9),
  "the ORM's transaction": ({ rows, transaction }, key) => transaction(() => rows.update(key, 9)),
};

describeRaces(
  'a method that has lost its key and outlives close()',
  { dialects: SERVERS, redis: false },
  (shared, peer) => {
    for (const [holder, hold] of Object.entries(HOLDERS)) {
      for (const [way, write] of Object.entries(WRITES)) {
        it(`stores nothing through ${way}, in ${holder}`, async () => {
          const stack = await openStack(shared.options);
          const key = await newCounter(stack);
          const barrier = new Barrier();
          let written: Promise<unknown> | undefined;
          const call = failureOf(hold(key, () => (written = barrier.pass().then(() => write(stack, key)))));
          await barrier.reached;
          await stack.handle.evict(key);
          await Promise.all([call, stack.handle.close()]);
          await incrementIn(peer, key);
          barrier.open();
          const { name, cause } = await failureOf(written!).finally(async () => {
            expect(await stack.rows.read(key).finally(stack.close)).to.equal(1);
          });
          expect(`${name} ${cause}`).to.match(/LockLostError|TransactionEndedError/);
        });
      }
    }
  },
);
