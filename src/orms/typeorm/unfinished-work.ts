import type { Readable } from 'node:stream';
import { PropagationError } from '../../errors';
import { ignore } from '../../support/promises';

/** What occupies a runner's connection, and would hold up its COMMIT or ROLLBACK. */
export class UnfinishedWork {
  /** The last statement sent. The gate lets one through at a time. */
  statement: Promise<unknown> | undefined;
  private streams: Set<Readable> | undefined;

  get streaming(): boolean {
    return Boolean(this.streams?.size);
  }

  addStream<T extends Readable>(stream: T): T {
    const streams = (this.streams ??= new Set());
    streams.add(stream);
    return stream.once('close', () => streams.delete(stream));
  }

  /** A COMMIT waits for the streams that somebody reads. Nothing else may be waited for. */
  closeStreams(committing: boolean): void {
    for (const stream of this.streams ?? []) {
      if (committing && stream.readableFlowing !== null) continue;
      const message =
        'The transaction or savepoint of this stream has ended. Read the stream to its end before the method returns.';
      stream.on('error', ignore).destroy(new PropagationError(message));
    }
  }
}
