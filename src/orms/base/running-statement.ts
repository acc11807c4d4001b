import type { StatementSession } from '../../contracts/host';
import { runsInStages } from '../../sql/statement-text';

/** A statement outside the library's transactions. Its session can be reached only while it is safe to stop. */
export class RunningStatement {
  #open: (() => StatementSession) | undefined;
  #running = false;
  #interrupted = false;

  constructor(private readonly sql: string) {}

  /** If so, the request may still be on its way, and would hit the connection's next user. */
  get interrupted(): boolean {
    return this.#interrupted;
  }

  readonly session = (): StatementSession | undefined => {
    const session = this.#running && !runsInStages(this.sql) ? this.#open?.() : undefined;
    return session && { control: session.control, interrupt: () => ((this.#interrupted = true), session.interrupt()) };
  };

  readonly isRunning = (): Promise<boolean> | undefined => this.#open?.().control.isRunning?.();

  /** Settles as the driver's answer does. */
  follow<T>(answer: Promise<T>, open: () => StatementSession): Promise<T> {
    this.#open = open;
    this.#running = true;
    return answer.finally(() => (this.#running = false));
  }
}
