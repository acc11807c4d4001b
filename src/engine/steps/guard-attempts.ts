import { setTimeout as sleep } from 'node:timers/promises';
import type { Alternatives, GuardRequest, GuardResult } from '../../contracts/control';
import type { HeldGuard } from '../../contracts/inspector';
import type { LockHolder } from '../../errors';
import type { Grant } from '../../locks/grant';
import { SHARED } from '../../locks/mode';
import { SLOT_SLICE_MS } from '../../support/limits';
import { nameOf, slotKeys } from '../../support/permit-key';
import type { Session } from '../transaction/session';

/** The server parses them all, although it seldom needs more than a few. */
const MAX_TRIED_AT_ONCE = 32;

type Send = (request: GuardRequest | undefined) => Promise<GuardResult>;

/** What a look at the semaphores has shown: a permit was changed for a free one, none needs that, or one has none. */
type Look = 'moved' | 'free' | 'full';

/** One call's attempts at its guards. A semaphore has a guard for each permit, and any free one will do. */
export class GuardAttempts {
  /** For each semaphore, the permit that is tried next. */
  #slots: Map<string, string> | undefined;
  #wanted: readonly Grant[] = [];

  constructor(
    private readonly session: Session,
    /** Whether the transaction is open already, and may have rows that others wait for. */
    private readonly joins: boolean,
    private readonly likelyBusy = false,
  ) {}

  /** Whether the session has guards already, which others may be waiting for. */
  get holdsOthers(): boolean {
    return this.session.guarded.length > 0;
  }

  /** Call it with the mutex. */
  attempt(grants: readonly Grant[], waitMs: number, send: Send): Promise<GuardResult> {
    const { kept, database, heartbeat } = this.session;
    const leaseMs = grants.reduce((least, grant) => Math.min(least, grant.leaseMs), heartbeat.leaseMs);
    // The server counts how often a session takes a guard, and one release must free it.
    const isNew = (grant: Grant): boolean => isPermit(grant) || !kept.some(({ key }) => key === grant.key);
    const wanted = (this.#wanted = kept.length > 0 ? grants.filter(isNew) : grants);
    // It would also grant one that the session keeps for a call of another configuration, which has its own queue.
    if (kept.length > 0 && grants.some((grant) => kept.some((other) => excludes(other, grant)))) {
      return sleep(Math.min(waitMs, SLOT_SLICE_MS), 'busy');
    }
    if (wanted.length === 0) return send(undefined);
    const permits = database.singleConnection ? [] : wanted.filter(isPermit);
    if (permits.length === 0) return send(this.#request(waitMs, leaseMs));
    return this.#attemptWithPermits(permits, waitMs, (ms, others) => send(this.#request(ms, leaseMs, others)));
  }

  /** After an attempt that has got them. */
  attach(grants: readonly Grant[]): void {
    for (const grant of grants) this.session.addGuard(grant, this.#slots?.get(grant.key));
  }

  /** After an attempt that has not. Call it with the mutex. */
  async findBlockers(): Promise<HeldGuard[]> {
    const request = this.#request(0, 0);
    const held = (await this.session.control.inspector?.('session').find(request.keys)) ?? [];
    return held.filter(({ key, shared }) => !shared || !request.shared?.includes(key));
  }

  /** Call it with the mutex. */
  async identify(guard: HeldGuard): Promise<{ key: string; holder: LockHolder | undefined }> {
    const [holder] = (await this.session.control.inspector?.('session').identify([guard])) ?? [];
    return { key: this.#wanted.find(({ key }) => this.#guardKey(key) === guard.key)?.key ?? guard.key, holder };
  }

  #guardKey(key: string): string {
    return this.#slots?.get(key) ?? key;
  }

  #request(waitMs: number, leaseMs: number, alternatives?: Alternatives): GuardRequest {
    const wanted = this.#wanted;
    const all = wanted.map(({ key }) => this.#guardKey(key));
    const keys = all.length === 1 ? all : [...new Set(all)].sort();
    const isShared = (key: string): boolean => wanted.every((grant) => grant.key !== key || isSharer(grant));
    const shared = wanted.some(isSharer) ? wanted.map(({ key }) => key).filter(isShared) : undefined;
    return { keys, shared, waitMs, leaseMs, likelyBusy: this.likelyBusy, alternatives };
  }

  async #attemptWithPermits(
    permits: readonly Grant[],
    waitMs: number,
    send: (waitMs: number, alternatives?: Alternatives) => Promise<GuardResult>,
  ): Promise<GuardResult> {
    const slots = (this.#slots ??= new Map());
    const tried = new Set<string>();
    for (const permit of permits) {
      const slot = slots.get(permit.key);
      if (!(slot && this.#slotsOf(permit).includes(slot)) && !this.#move(permit, tried)) return 'busy';
    }
    let look: Look = 'moved';
    const rounds = 2 + Math.max(...permits.map(({ root }) => root.mode.limit));
    // A permit that looks free may have been given back since the try.
    for (let round = 0, free = 0; round < rounds && look !== 'full' && free < 2; round += 1) {
      let allTaken = false;
      const alternatives = this.#alternatives(() => (allTaken = true));
      if ((await send(0, alternatives)) === 'held') return 'held';
      for (const slot of slots.values()) tried.add(slot);
      look = allTaken ? 'full' : await this.#look(permits, tried);
      free = look === 'free' && this.#wanted.length > permits.length ? free + 1 : 0;
    }
    if (waitMs === 0) return 'busy';
    if (look === 'free') return send(waitMs);
    const sliceMs = Math.min(waitMs, SLOT_SLICE_MS);
    // The server would see a cycle through this one permit, although another may still come free.
    if (this.joins || this.holdsOthers || this.#wanted.length > 1) return sleep(sliceMs, 'busy');
    return send(sliceMs);
  }

  /** For a call whose only key is a small semaphore: its other permits, which spare it a look. */
  #alternatives(allTaken: () => void): Alternatives | undefined {
    const [permit, ...others] = this.#wanted;
    if (!permit || others.length > 0 || permit.root.mode.limit > MAX_TRIED_AT_ONCE) return undefined;
    return {
      keys: this.#slotsOf(permit).filter((slot) => slot !== this.#guardKey(permit.key)),
      tried: (chosen) => {
        if (chosen !== undefined) return void this.#slots?.set(permit.key, chosen);
        this.#move(permit, new Set());
        allTaken();
      },
    };
  }

  /** Where the database cannot be asked, each permit is tried in turn. */
  async #look(permits: readonly Grant[], tried: ReadonlySet<string>): Promise<Look> {
    const inspector = this.session.control.inspector?.('session');
    const held = await inspector?.find(permits.flatMap((permit) => this.#slotsOf(permit)));
    const taken = held ? new Set(held.map(({ key }) => key)) : tried;
    const blocked = permits.filter(({ key }) => taken.has(this.#guardKey(key)));
    const full = blocked.filter((permit) => !this.#move(permit, taken));
    for (const permit of full) this.#move(permit, new Set());
    return full.length > 0 ? 'full' : blocked.length > 0 ? 'moved' : 'free';
  }

  /** At random, or all callers would try the same one. */
  #move(permit: Grant, taken: ReadonlySet<string>): boolean {
    const free = this.#slotsOf(permit).filter((slot) => !taken.has(slot));
    const slot = free[Math.floor(Math.random() * free.length)];
    if (slot !== undefined) this.#slots?.set(permit.key, slot);
    return slot !== undefined;
  }

  /** Without those of the session itself, which the server would grant it again. */
  #slotsOf({ key, root }: Grant): string[] {
    const own = this.session.guarded.filter((grant) => grant.key === key).map(({ guardKey }) => guardKey);
    return slotKeys(nameOf(key), root.mode.limit).filter((slot) => !own.includes(slot));
  }
}

function excludes(one: Grant, other: Grant): boolean {
  return one.key === other.key && !isPermit(one) && !(isSharer(one) && isSharer(other));
}

function isPermit({ root }: Grant): boolean {
  return root.mode.kind === 'semaphore';
}

function isSharer({ root }: Grant): boolean {
  return root.mode === SHARED;
}
