import { LinkedList, type Linked } from './linked-list';
import { ignore } from './promises';

type Listener = (reason: unknown) => void;

interface Subscription extends Linked<Subscription> {
  listener: Listener | undefined;
}

/** Raised once. Unlike an AbortSignal it costs nothing until it is used, and takes any number of listeners. */
export class Signal {
  #raised = false;
  #reason: unknown;
  // Not a Set, whose outgrown tables keep their members until the next full collection.
  #subscriptions: LinkedList<Subscription> | undefined;

  get raised(): boolean {
    return this.#raised;
  }

  get reason(): unknown {
    return this.#reason;
  }

  raise(reason?: unknown): void {
    if (this.#raised) return;
    this.#raised = true;
    this.#reason = reason;
    for (let each = this.#subscriptions?.first; each; each = this.#subscriptions?.first) this.#end(each)?.(reason);
  }

  /** Returns the function that stops listening. A raised signal calls the listener at once. */
  listen(listener: Listener): () => void {
    if (this.#raised) {
      listener(this.#reason);
      return ignore;
    }
    const subscription: Subscription = { listener, previous: undefined, next: undefined };
    (this.#subscriptions ??= new LinkedList()).append(subscription);
    return () => void this.#end(subscription);
  }

  /** Settles as the promise does, or rejects as soon as the signal is raised. */
  race<T>(promise: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const stop = this.listen(reject);
      promise.then(
        (value) => (stop(), resolve(value)),
        (error: unknown) => (stop(), reject(error)),
      );
    });
  }

  #end(subscription: Subscription): Listener | undefined {
    const { listener } = subscription;
    if (listener) this.#subscriptions?.remove(subscription);
    subscription.listener = undefined;
    return listener;
  }
}
