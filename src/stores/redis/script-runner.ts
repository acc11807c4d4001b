import { settlesWithin } from '../../support/promises';
import type { Args } from '../clients/port';
import { isReply } from '../clients/replies';
import { leaseKey, scriptKeys, type Family } from './layout';
import type { Link } from './link';
import { checkKeyPrefix, hashTagOf } from './slots';

/** Runs a script on the keys of a lock. */
export type Script<T> = (name: string, args: Args) => Promise<T>;

/**
 * Chooses the keys that scripts get. A plain client may lead to one server, or to an endpoint that enforces Cluster
 * slots, where the queue needs a tag. Only a refusal tells them apart at no cost to the first.
 */
export class ScriptRunner {
  private lastUntagged: Promise<unknown> = Promise.resolve();
  /** Set by the first refusal. Resolves when all that were refused have been sent again, so that none is overtaken. */
  private resent: Promise<unknown> | undefined;

  constructor(private readonly link: Link) {}

  /** With a family, the script gets the sharers as a fourth key. */
  define<T>(command: string, lua: string, family?: Family): Script<T> {
    const numberOfKeys = family ? 4 : 3;
    const { port } = this.link;
    const run = port.defineScript<T>(command, lua, numberOfKeys);
    if (port.isCluster) return (name, args) => run(scriptKeys(name, port.keyPrefix, family), args);
    return (name, args) => {
      if (this.resent) return this.resent.then(() => run(this.keysInOneSlot(name, family), args));
      const answer = run(scriptKeys(name, undefined, family), args);
      this.lastUntagged = answer;
      return answer.catch((error: unknown) => {
        if (!isReply(error, /\bCROSSSLOT\b/)) throw error;
        // A client can drop a command without a word.
        this.resent ??= settlesWithin(this.lastUntagged, this.link.timeoutMs);
        // In full: the client takes a refused script for loaded.
        return port.commands.eval(lua, numberOfKeys, ...this.keysInOneSlot(name, family), ...args) as Promise<T>;
      });
    };
  }

  private keysInOneSlot(name: string, family: Family | undefined): string[] {
    const { keyPrefix } = this.link.port;
    checkKeyPrefix('This Redis enforces slots', keyPrefix);
    // A key with a tag of its own is never refused, so other plain clients have its queue under the untagged name.
    return scriptKeys(name, hashTagOf(keyPrefix + leaseKey(name)) === undefined ? keyPrefix : undefined, family);
  }
}
