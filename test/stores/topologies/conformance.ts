import { conformanceSuite } from 'locked-transactional/testing';
import { describeStack, targets, useStack } from '../../support/stack';
import { openStore, until, type StoreSpec } from '../../support/topologies';

/** The conformance suite on a store, for the first of the targets. `prepare` may take servers down first. */
export function conformsOn(title: string, spec: () => StoreSpec, prepare?: () => Promise<() => unknown>) {
  describe(`conformance: ${describeStack({ ...targets[0], redis: true })}, ${title}`, () => {
    const stack = useStack(targets[0]);
    let store: ReturnType<typeof openStore> | undefined;
    let repair: (() => unknown) | undefined;
    before(async () => {
      const { clients } = (store = openStore(stack.database, spec()));
      await until(() => clients.every(({ status }) => status === 'ready'));
      repair = await prepare?.();
    });
    after(async () => {
      await repair?.();
      await store?.close();
    });
    conformanceSuite(it, () => ({ ...stack, locks: store!.locks }));
  });
}
