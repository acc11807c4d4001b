import type { Holder, Statement } from '../programs/history';

/** What the servers can add to a program's own history. */
export interface Evidence {
  /** Undefined where there is no telling. */
  isStored(write: Statement): boolean | undefined;
  /** Whether a lock that has no guard could have failed to keep the two statements' processes apart. */
  leaseFailed(unguarded: Statement, other: Statement): boolean;
  /** Whether the write was committed in the instant between the last check and news of a lost key. */
  slippedThrough(write: Statement, guarded: boolean): boolean;
  /** Whether the write was committed when its process could know that the holder's guard had gone with its session. */
  committedAfterLoss(write: Statement, holder: Holder): boolean;
  /** Whether a fault struck. */
  troubled: boolean;
  /** Whether a call may have to wait for the pool. */
  smallPool: boolean;
}
