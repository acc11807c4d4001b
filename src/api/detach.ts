import { detach as withoutContext } from '../engine/storage';
import { isThenable } from '../support/promises';

/** Runs `work` with no transaction and no lock, as if it were called from outside. */
export function detach<T>(work: () => T): T {
  return withoutContext(() => {
    const result = work();
    // Prisma and Drizzle send a query only when it is awaited, and the caller would do that in its own transaction.
    return isLazyQuery(result) ? (result.then((value) => value) as T) : result;
  });
}

function isLazyQuery(value: unknown): value is PromiseLike<unknown> {
  if ((value as Partial<Promise<unknown>> | undefined)?.[Symbol.toStringTag] === 'PrismaPromise') return true;
  return isThenable(value) && Symbol.for('drizzle:entityKind') in Object(value.constructor);
}
