import type { Database } from '../../contracts/database';
import { isRecord } from '../../support/check-options';
import type { SqlDatabaseOptions } from '../base';
import { pgAdapter, redirectReplica } from '../pg/pool';
import { exemptMigrations, routeSession, unwrap, type Session } from './session';

const DRIVERS: Record<string, string> = { PostgresJs: 'postgres.js', MySql2: 'mysql2', Pglite: 'PGlite' };
const routed = new WeakMap<object, 'primary' | 'replica'>();

/** Makes a Drizzle instance on a node-postgres Pool, and all that was built from it, join the current transaction. */
export function drizzleDatabase(db: { select: unknown; transaction: unknown }, options?: SqlDatabaseOptions): Database {
  const { $primary, $replicas } = Object(db) as { $primary?: unknown; $replicas?: unknown[] };
  if ($primary && !$replicas) {
    throw new TypeError(
      'This version of drizzle-orm hides the replicas of withReplicas(), so a locked read could go to one. Install 0.45.',
    );
  }
  const [primary, ...replicas] = [$primary ?? db, ...($replicas ?? [])].map(sessionOf) as [Session, ...Session[]];
  const [adapter] = pgAdapter('drizzleDatabase', primary.client, options);
  const { router } = adapter;
  const freshSource = (): Session['client'] | undefined => (router.needsFreshReads() ? primary.client : undefined);
  for (const session of [primary, ...replicas]) {
    const isReplica = session.client !== primary.client;
    // An instance that was passed by itself first still has to become a replica.
    if (routed.get(session) === 'replica' || (routed.has(session) && !isReplica)) continue;
    routed.set(session, isReplica ? 'replica' : 'primary');
    routeSession(session, router);
    exemptMigrations(session);
    if (isReplica) redirectReplica(session.client, freshSource);
  }
  // For statements that were prepared before this call, and that nothing else can reach.
  return Object.assign(adapter, { unwrap });
}

function sessionOf(db: unknown): Session {
  const session = isRecord(db) && !('rollback' in db) ? db.session : undefined;
  const kind: unknown = isRecord(session) && Reflect.get(session.constructor, Symbol.for('drizzle:entityKind'));
  if (kind === 'NodePgSession') return session as Session;
  if (typeof kind !== 'string') {
    throw new TypeError('drizzleDatabase takes what drizzle() returns, and not a pool or the tx of a transaction.');
  }
  const driver = kind.replace(/Session$/, '');
  throw new TypeError(
    `drizzleDatabase works on node-postgres, and this instance uses ${DRIVERS[driver] ?? driver}. ` +
      "Install pg, and import drizzle from 'drizzle-orm/node-postgres'.",
  );
}
