import type { Failure, FailureKind } from '../failure';
import type { Program } from '../programs/program';
import { Random } from '../random';
import { Scheduler } from './scheduler';

/** A server has taken a key from a process, or has been told to roll back the transaction that had it. */
export interface Loss {
  key: string;
  process: number;
  cause: 'lease ended' | 'session ended' | 'rollback';
  session?: number;
  /** Whether the process itself closed that session. */
  closed?: boolean;
  at: number;
  /** From when the process could know, by a message or by its own clock. */
  knownAt: number;
}

/** What all parts of one run share. */
export class World {
  readonly scheduler = new Scheduler();
  readonly failures: Failure[] = [];
  readonly losses: Loss[] = [];
  readonly trace: string[] = [];
  /** Undefined unless the run is traced, so that `log?.()` does not even build its text. */
  readonly log: ((who: string, text: string, at?: number) => void) | undefined;
  /** Whether a fault has struck, or a program's wait for itself had to be ended. */
  troubled = false;

  constructor(
    readonly program: Program,
    traced: boolean,
  ) {
    if (!traced) return;
    this.log = (who, text, at = this.scheduler.now) =>
      void this.trace.push(`${at.toFixed(1).padStart(8)}  ${who.padEnd(8)} ${text}`);
  }

  fail(kind: FailureKind, detail: string): void {
    this.log?.('!!', `${kind}: ${detail}`);
    this.failures.push({ kind, detail });
  }

  trouble(what: string): void {
    this.log?.('fault', what);
    this.troubled = true;
  }

  /** Returns the function that draws the delays of one socket. */
  latency(stream: number): () => number {
    const { seed, latencyMs } = this.program;
    const random = new Random(seed, stream);
    return () => latencyMs * (0.1 + random.next()) * (random.chance(0.04) ? 8 : 1);
  }
}
