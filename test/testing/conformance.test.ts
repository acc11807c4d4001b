import { conformanceSuite } from 'locked-transactional/testing';
import { describeStack, targets, useStack } from '../support/stack';

for (const target of targets) {
  for (const redis of [false, true]) {
    for (const cls of [false, true]) {
      describe(`conformance: ${describeStack({ ...target, redis, cls })}`, () => {
        const stack = useStack({ ...target, redis, cls });
        conformanceSuite(it, () => stack);
      });
    }
  }
}
