import type { LockHolder } from '../errors';

/** Keeps processes apart. The library queues the calls of one process itself, and owns every time limit. */
export interface LockStore {
  /** Equal for stores that lock the same keys, so that a call chain that uses both re-enters them. */
  readonly id?: string;
  /** Lets the library find deadlocks between processes. */
  readonly waits?: WaitBoard;
  /** Asks for a key until it is granted or the ticket is cancelled. Never throws. */
  request(request: LeaseRequest, observer: LeaseObserver): LeaseTicket;
  /** Frees what the store opened. The store may be asked again afterwards. */
  close?(): void | Promise<void>;
}

/** What a store is asked for. */
export interface LeaseRequest {
  readonly key: string;
  readonly leaseMs: number;
  /** Grant in the order of requests. A process may then have several under way for one key. */
  readonly fair: boolean;
  /** The caller will not wait, so there is no need to queue it. */
  readonly once: boolean;
  /** Who asks, for other processes' error messages. */
  readonly method: string;
}

/** Hears how a request fares. `busy` and `unreachable` may come many times, `granted` once and last. */
export interface LeaseObserver {
  granted(lease: Lease): void;
  busy(holder?: LockHolder): void;
  unreachable(cause: unknown): void;
}

/** A request under way. */
export interface LeaseTicket {
  /** Withdraws the request, and gives back a grant that is still on its way. Does nothing after `granted`. */
  cancel(): void;
}

/** A key, granted for a time. */
export interface Lease {
  /** The `performance.now()` until which the lease surely stands. */
  readonly validUntil: number;
  /** Extends it by `leaseMs`. False if it has gone: never recreate it. Rejects if the store cannot be reached. */
  renew(): Promise<boolean>;
  /** Frees the key, if this lease still has it. */
  release(): Promise<void>;
}

/** Short-lived notes, filed under a held key, on what its holder waits for. Notes expire within seconds. */
export interface WaitBoard {
  post(heldKey: string, id: string, note: string): Promise<unknown>;
  remove(heldKey: string, id: string): Promise<unknown>;
  read(heldKey: string): Promise<Record<string, string>>;
}
