import type { DataSource } from 'typeorm';
import type { Connection, Moment, TransactionLink } from '../../contracts/connection';
import type { TransactionControl } from '../../contracts/control';
import { ignore } from '../../support/promises';
import type { InUse } from '../base/shutdown';
import type { Session, Source } from './driver';
import { gatedMethods, type Ending } from './gated-methods';
import { listen } from './listeners';
import { withPass } from './passes';
import { asRunner, clientOf, override, setLink, type Runner } from './runner';
import { hasSubscriber } from './subscribers';
import { UnfinishedWork } from './unfinished-work';

const EVENTS = {
  beforeBegin: ['BeforeTransactionStart', 'beforeTransactionStart'],
  afterBegin: ['AfterTransactionStart', 'afterTransactionStart'],
  beforeCommit: ['BeforeTransactionCommit', 'beforeTransactionCommit'],
  afterCommit: ['AfterTransactionCommit', 'afterTransactionCommit'],
  beforeRollback: ['BeforeTransactionRollback', 'beforeTransactionRollback'],
  afterRollback: ['AfterTransactionRollback', 'afterTransactionRollback'],
} as const;

/**
 * A connection from the pool. Each transaction on it has a runner of its own. As an object literal, V8 would learn to
 * allocate it in the old generation, where it keeps its whole call from being collected.
 */
class Pooled {
  stopWatching: ((destroyed: boolean) => void) | undefined;
  use: InUse | undefined;

  constructor(
    readonly session: Session,
    readonly giveBack: () => Promise<void>,
  ) {}
}

/** A query runner whose statements pass the gate of a transaction. */
export class RunnerConnection implements Connection {
  readonly control: TransactionControl;
  private readonly session: Session;
  private readonly work: UnfinishedWork;
  private restoreRunner: (() => void) | undefined;

  private constructor(
    private readonly dataSource: DataSource,
    private readonly source: Source,
    readonly runner: Runner,
    private readonly pooled: Pooled,
    /** Given for a transaction that the user began, and whose runner stays theirs. */
    private readonly ending?: Ending,
  ) {
    this.session = pooled.session;
    this.control = this.session.control;
    this.work = new UnfinishedWork(this.control, source.driver.interleavesStreams ?? false);
  }

  static open(dataSource: DataSource, source: Source, runner: Runner, ending?: Ending): RunnerConnection {
    const pooled = new Pooled(source.driver.open(runner, ending), runner.release.bind(runner));
    return new RunnerConnection(dataSource, source, runner, pooled, ending);
  }

  get streaming(): boolean {
    return this.work.streaming;
  }

  /** This runner goes on refusing or rerouting the late statements of its own transaction. */
  get successor(): (() => Promise<Connection>) | undefined {
    if (this.ending) return undefined;
    return async () => {
      await this.work.endEpoch();
      const client = clientOf(this.runner);
      const next = asRunner(this.dataSource.createQueryRunner('master'));
      Object.assign(next, { databaseConnection: client, connect: () => Promise.resolve(client) });
      return new RunnerConnection(this.dataSource, this.source, next, this.pooled);
    };
  }

  bind(link: TransactionLink): void {
    setLink(this.runner, link);
    if (!this.ending) (this.pooled.use ??= this.source.driver.shutdown?.add())?.bind(link);
    this.pooled.stopWatching ??= this.session.watch?.((cause) => link.broken(cause));
    const methods = gatedMethods(this.dataSource, this.source, this.runner, link, this.ending, this.work);
    if (this.ending) this.restoreRunner = override(this.runner, methods);
    else Object.assign(this.runner, methods);
  }

  guardsStand(): Promise<boolean> | undefined {
    if (this.streaming) return this.session.guardsStand?.();
    // TypeORM keeps a statement's error, even the one that ends the session, until `afterQuery` has returned.
    const isSubscribed = hasSubscriber(this.dataSource, 'afterQuery') || hasSubscriber(this.dataSource, 'beforeQuery');
    return isSubscribed ? this.session.answersIfIdle?.() : undefined;
  }

  announce(moment: Moment, savepoint: boolean, handedOn = false): Promise<void> | undefined {
    const told = this.tellSubscribers(moment, savepoint, handedOn);
    if (moment !== 'beforeRollback' && !(savepoint && moment === 'beforeBegin')) return told;
    return told?.finally(() => this.work.endEpoch()) ?? this.work.endEpoch();
  }

  interrupt(): Promise<void> {
    return this.session.interrupt?.() ?? Promise.resolve();
  }

  release(unfit: boolean): Promise<void> | undefined {
    // The user's own runner keeps its connection.
    const delayed = this.ending ? undefined : this.work.endEpoch();
    return delayed?.then(() => this.releaseNow(unfit)) ?? this.releaseNow(unfit);
  }

  /** Hands the user's runner back as it was. */
  unbind(): void {
    setLink(this.runner, undefined);
    this.restoreRunner?.();
    this.runner.isTransactionActive = false;
    this.runner.transactionDepth = 0;
  }

  private tellSubscribers(moment: Moment, savepoint: boolean, handedOn: boolean): Promise<void> | undefined {
    const { runner } = this;
    if (moment === 'beforeCommit' || moment === 'beforeRollback') this.work.closeStreams(moment === 'beforeCommit');
    if (!savepoint && !this.source.driver.usesRunner && moment !== 'beforeCommit' && moment !== 'beforeRollback') {
      runner.isTransactionActive = moment === 'beforeBegin' || moment === 'afterBegin';
      runner.transactionDepth = moment === 'afterBegin' ? 1 : 0;
    }
    const [event, listener] = EVENTS[moment];
    if (!hasSubscriber(this.dataSource, listener)) return undefined;
    const broadcast = (): Promise<void> => runner.broadcaster.broadcast(event);
    if (handedOn) return withPass(runner, broadcast, 'pool');
    // Once it is ending, the transaction takes no statement, and its subscribers may still have some.
    const gateOpen = moment === 'beforeBegin' || moment === 'afterBegin' || moment === 'beforeCommit';
    const tell = (): Promise<void> =>
      gateOpen || (savepoint && moment === 'afterCommit')
        ? broadcast()
        : withPass(runner, broadcast, 'own connection', () => this.work.afterwards?.awaitEnd());
    // At the other moments a call joins the transaction, and cannot wait for it.
    const outside = !savepoint && moment !== 'afterBegin' && moment !== 'beforeCommit';
    return outside ? listen(this.source.host(), runner, undefined, tell) : tell();
  }

  private releaseNow(unfit: boolean): Promise<void> | undefined {
    const dirty = unfit || Boolean(this.work.afterwards?.abandoned);
    this.pooled.stopWatching?.(dirty);
    this.pooled.use?.release();
    if (dirty && !this.session.destroy) return void this.rollBackWhenIdle().catch(ignore);
    if (dirty) this.session.destroy?.();
    return this.giveBack();
  }

  private giveBack(): Promise<void> | undefined {
    // V8 keeps a used runner until its next full collection, and this promise would keep the whole call with it.
    this.work.statement = undefined;
    if (!this.ending) return this.pooled.giveBack();
    const returned = this.session.handBack?.();
    this.ending.handedBack();
    return returned;
  }

  /** A connection that cannot be destroyed must still not reach its next user inside this transaction. */
  private async rollBackWhenIdle(): Promise<void> {
    await this.work.statement?.catch(ignore);
    await this.control.rollback().catch(ignore);
    await this.control.cleanUp?.()?.catch(ignore);
    await this.giveBack();
  }
}
