import type { Readable } from 'node:stream';
import type { TransactionControl } from '../../contracts/control';
import { DeadlockError, PropagationError } from '../../errors';
import { LATE_WORK_MS } from '../../support/limits';
import { ignore, settlesWithin } from '../../support/promises';
import type { WaitGroup } from '../../support/wait-group';
import { STANDSTILL_AT_COMMIT_MS, STANDSTILL_MS } from './limits';
import { OpenStream } from './open-stream';
import type { SubscriberTransaction } from './subscriber-transaction';

/** The library's own SQL for a call that joins the transaction. */
const JOINING = ['guard', 'isolation', 'keepsSnapshot', 'savepoint'] as const;

/** What occupies a runner's connection, and would hold up its other statements. */
export class UnfinishedWork {
  /** The last statement sent. The gate lets one through at a time. */
  statement: Promise<unknown> | undefined;
  afterwards: SubscriberTransaction | undefined;
  /** The statements that go past the gate, and that `beforeQuery` subscribers still keep from the driver. */
  delayed: WaitGroup | undefined;
  /** Changes when those may no longer be sent: at a savepoint, at a rollback, and when the connection goes to other work. */
  epoch = 0;
  private streams: Set<OpenStream> | undefined;

  constructor(
    private readonly control: TransactionControl,
    /** Whether the connection answers other statements while a stream is open. */
    private readonly interleaves: boolean,
  ) {}

  get streaming(): boolean {
    return Boolean(this.streams?.size);
  }

  /** Gives the delayed statements a little time. Those that miss it are refused. */
  endEpoch(): Promise<void> | undefined {
    const end = (): undefined => void (this.epoch += 1);
    return this.delayed?.count ? settlesWithin(this.delayed.drained(), LATE_WORK_MS).then(end) : end();
  }

  /** For a statement that goes on after it has been sent, and whose reader may stop listening. */
  noteUnheard(sql: string): void {
    this.holdBackControl();
    this.control.noteUnheard?.(sql);
  }

  addStream<T extends Readable>(stream: T): T {
    const streams = this.holdBackControl();
    const open = new OpenStream(stream);
    streams.add(open);
    return stream.once('close', () => streams.delete(open));
  }

  /** Sends a statement once no stream has the connection. A stream's reader may be waiting for this very statement. */
  afterStreams<T>(send: () => Promise<T>): Promise<T> {
    const open = this.streams && !this.interleaves && [...this.streams].find(({ hasConnection }) => hasConnection);
    if (!open) return this.control.confirmOpen?.()?.then(send) ?? send();
    return open.standsStill(STANDSTILL_MS).then((stuck) => {
      if (!stuck) return this.afterStreams(send);
      throw new DeadlockError(
        "This statement waits for a stream that has the transaction's connection, and that is not being read. " +
          'Read the stream to its end first, or read the rows in pages.',
      );
    });
  }

  /** A COMMIT waits for the streams that somebody goes on reading. Nothing else may be waited for. */
  closeStreams(committing: boolean): void {
    for (const open of this.streams ?? []) {
      const { stream } = open;
      if (!committing || stream.readableFlowing === null) close(stream);
      else if (!this.interleaves)
        void open.standsStill(STANDSTILL_AT_COMMIT_MS).then((stuck) => stuck && close(stream));
    }
  }

  private holdBackControl(): Set<OpenStream> {
    const { control, streams } = this;
    if (streams) return streams;
    for (const name of JOINING) {
      const original = control[name] as (...args: unknown[]) => Promise<unknown>;
      Object.assign(control, {
        [name]: (...args: unknown[]) => this.afterStreams(() => original.apply(control, args)),
      });
    }
    return (this.streams = new Set());
  }
}

function close(stream: Readable): void {
  const message =
    'The transaction or savepoint of this stream has ended. Read the stream to its end before the method returns.';
  stream.on('error', ignore).destroy(new PropagationError(message));
}
