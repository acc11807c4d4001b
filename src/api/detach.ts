import { detach as withoutContext } from '../engine/storage';

/** Runs `work` with no transaction and no lock, as if it were called from outside. */
export function detach<T>(work: () => T): T {
  return withoutContext(() => {
    const result = work();
    // Prisma sends a query only when it is awaited, and the caller would do that in its own transaction.
    return isPrismaQuery(result) ? (result.then((value) => value) as T) : result;
  });
}

function isPrismaQuery(value: unknown): value is PromiseLike<unknown> {
  return (value as Partial<Promise<unknown>> | undefined)?.[Symbol.toStringTag] === 'PrismaPromise';
}
