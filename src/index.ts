export { current, type CurrentCall } from './api/current';
export type { AsyncMethodDecorator } from './api/decorator-types';
export { Locked, LockedTransactional, Transactional } from './api/decorators';
export { withLock, withLockedTransaction, withTransaction } from './api/functions';
export { afterCommit, afterCompletion, afterRollback, beforeCommit } from './api/hooks';
export { semaphore, shared } from './api/key-modes';
export type {
  Defaults,
  Key,
  KeyWithMode,
  LockedOptions,
  LockedTransactionalOptions,
  LockedTransactionOptions,
  LockKey,
  LockOptions,
  Propagation,
  ResultCodec,
  RetryOptions,
  TransactionalOptions,
  TransactionOptions,
} from './contracts/options';
export type { ContextStorage } from './engine/storage';
export { configure, type Config, type Handle } from './api/configure';
export * from './errors';
export type { LockEvent } from './events';
export type { Lease, LeaseObserver, LeaseRequest, LeaseTicket, LockStore, WaitBoard } from './contracts/lock-store';
export type { LockStatus } from './locks/lock-manager';
export type {
  BeginRequest,
  Fault,
  GuardRequest,
  GuardResult,
  Isolation,
  TransactionControl,
} from './contracts/control';
export type { Completion, Connection, TransactionLink } from './contracts/connection';
export type { Database } from './contracts/database';
export type { DatabaseHost } from './contracts/host';
export { detach } from './api/detach';
export { schemaSql } from './sql/schema';
