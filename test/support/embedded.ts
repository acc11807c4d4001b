import { withLock } from 'locked-transactional';
import { Barrier } from './race';
import { useStack, type Stack } from './stack';

export { Barrier, failureOf, refuse, Refused, until } from './race';

/** A real database that needs no server. */
export function useEmbeddedStack(): Stack {
  return useStack({ orm: 'typeorm', dialect: 'sqljs' });
}

/** Runs `work` while another call has the key. */
export async function whileHeld<T>(key: string, work: () => Promise<T>): Promise<T> {
  const barrier = new Barrier();
  const holder = withLock(key, barrier.pass);
  await Promise.race([barrier.reached, holder]);
  try {
    return await work();
  } finally {
    barrier.open();
    await holder;
  }
}
