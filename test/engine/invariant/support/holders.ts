import { withLock, withLockedTransaction } from 'locked-transactional';

export const HOLDERS: Record<string, (key: string, method: () => Promise<unknown>) => Promise<unknown>> = {
  'a lock': (key, method) => withLock({ key, guard: true }, method),
  'a locked transaction': withLockedTransaction,
};
