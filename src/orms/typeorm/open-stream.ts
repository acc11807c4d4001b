import type { Readable } from 'node:stream';
import { deferred, settlesWithin } from '../../support/promises';

const LOOK_MS = 250;

/** A stream of rows, which has its connection until the driver has given it the last one. */
export class OpenStream {
  private readonly freed = deferred();
  private received = 0;
  private isFreed = false;

  constructor(readonly stream: Readable) {
    const { push } = stream;
    const free = (): void => {
      this.isFreed = true;
      this.freed.resolve();
    };
    stream.once('close', free).push = (row, encoding) => {
      this.received += 1;
      if (row === null) free();
      return push.call(stream, row, encoding);
    };
  }

  get ended(): Promise<void> {
    return this.freed.promise;
  }

  get hasConnection(): boolean {
    return !this.isFreed;
  }

  /** Resolves when the connection is free, or with true when its reader has taken no row for this long. */
  async standsStill(ms: number): Promise<boolean> {
    for (let stillMs = 0; stillMs < ms;) {
      const { received } = this;
      const buffered = this.stream.readableLength;
      if (await settlesWithin(this.freed.promise, LOOK_MS)) return false;
      const moved = received !== this.received || buffered !== this.stream.readableLength;
      stillMs = moved || this.waitsForServer ? 0 : stillMs + LOOK_MS;
    }
    return true;
  }

  private get waitsForServer(): boolean {
    const { stream } = this;
    return stream.readableLength === 0 && (stream.readableFlowing === true || stream.listenerCount('readable') > 0);
  }
}
