// The time limits that depend on each other, in milliseconds, shortest first.

/** A holder that has no connection after this long gives way to calls that wait with one. */
export const GIVE_WAY_MS = 10;
/** How long a process passes one lease among its own waiters before it lets other processes in. */
export const LEASE_SLICE_MS = 25;
/** A batch ends with a member that takes longer, since those before it wait for the commit. */
export const SLOW_MEMBER_MS = 40;
/** How long a call waits for one permit of a semaphore before it looks at the others. No database waits for any of several. */
export const SLOT_SLICE_MS = 50;
/** The pause between two questions about a COMMIT whose answer was lost, or two cancellations of a write. A ping gets as long before another connection asks. */
export const ASK_AGAIN_MS = 100;
/** How long a transaction that was begun ahead of its lease waits for the store's answer. */
export const HEAD_START_MS = 100;
/** Longer than GIVE_WAY_MS, since giving way costs a `fair` call its place. */
export const FAIR_GIVE_WAY_MS = 100;
/** Longer than both, which end a jam at the pool. And a call that nobody awaits looks like a cycle for a moment. */
export const DEADLOCK_CHECK_MS = 150;
/** However small `waitMs` is, a call that has its lease tries for its guard this long. Longer than HEAD_START_MS. */
export const OUTWAIT_HEAD_START_MS = 150;
/** What a request that is under way still gets when `waitMs` has run out. */
export const LAST_ANSWER_MS = 150;
/** A batch ends with the member that passes this. Well below LATE_WORK_MS, so that late work seldom stops waiting. */
export const MAX_BATCH_MS = 200;
/** What takes the place of LEASE_SLICE_MS for the calls that were waiting before the slice began. */
export const MAX_LEASE_SLICE_MS = 200;
/** A guard proves that the COMMIT before it is over. The reply to that comes first, unless it is lost. */
export const COMMIT_REPLY_MS = 250;
/** The least time between two postings of the names of long holders, each of which opens a connection. */
export const NOTE_PAUSE_MS = 250;
/** A key whose holders have waited this long for the pool, and never started, is not busy: the pool is. */
export const STALL_MS = 250;
/** A streamed write that a cancellation has not ended by then loses its connection. Well below ROLLBACK_MS. */
export const CLOSE_CURSOR_MS = 250;
/** How often a child that has suspended a transaction looks whether its own statement is stuck. */
export const ROW_CHECK_MS = 250;
/** What the database gets, beyond a call's own limit, to report a busy guard or to undo a batch member. */
export const DATABASE_ANSWER_MS = 500;
/** However small `waitMs` is, a server gets to answer once. Just above the default deadline of a Redis command. */
export const FIRST_ANSWER_MS = 550;
/** A release or a renewal that hangs delays a call by less than a second. */
export const RELEASE_MS = 900;
/** A connection that has not rolled back this long after an abort is destroyed. */
export const ROLLBACK_MS = 1000;
/** How often the server is asked again about a statement that was merely slow. */
export const ROW_RECHECK_MS = 1000;
/** How long late work waits for its batch to commit, or keeps the keys after a rollback. Others may be waiting for it. */
export const LATE_WORK_MS = 1000;
/** How long calls that are still waiting at `close()` may go on doing so. */
export const CLOSING_MS = 1000;
/** After a key was found taken, its calls begin no transaction ahead of their lease for this long. */
export const CONTENDED_MS = 1000;
/** The longest that one statement waits for a guard: beyond PostgreSQL's default deadlock_timeout of a second. */
export const GUARD_SLICE_MS = 1500;
/** How long an ORM that is stopping waits for a transaction with no key to give up its connection. Twice ROLLBACK_MS. */
export const DISCONNECT_MS = 2000;
/** How long an adapter may take to restore guards. Twice GUARD_SLICE_MS, so that a rival gives up first. */
export const RESTORE_MS = 3000;
/** A question about a lost COMMIT then moves to another connection, since the pool's may have gone silent too. */
export const ASK_ONCE_MS = 3000;
/** How often the names of long holders are shown to the database anew. */
export const NOTE_REFRESH_MS = 5000;
/** How long those questions go on beyond a lease: time for a restart or a failover. */
export const ASK_FOR_MS = 20_000;
/** How long a call waits for what its own chain may be keeping from it, with no proof: the pool, or a savepoint's turn. */
export const UNPROVEN_JAM_MS = 30_000;
/** Without `longHoldMs`, a hold of this length raises a warning. */
export const LONG_HOLD_MS = 60_000;
/** How long a receipt outlasts the questions about it: the margin for a pause of the process, and for clocks. */
export const RECEIPT_MS = 240_000;
/** How long the id of a receipt that was not found stays taken. No COMMIT is on its way for that long. */
export const VOID_RECEIPT_MS = 86_400_000;
