import { DeadlockError } from '../errors';
import { errorChain } from '../support/error-chain';
import type { Call } from './call';
import { notStored } from './transaction/lost-commit';

/** For a call that began a transaction, or meant to: how long to pause before the next attempt, if there is to be one. */
export function retryDelay({ plan, caller, ownScope }: Call, attempt: number, error: unknown): number | undefined {
  const { retry } = plan.settings;
  if (!retry || (ownScope && ownScope.completion !== 'rolled-back') || caller?.transactions().length) return undefined;
  const given = typeof retry === 'object' ? retry : { attempts: retry === true ? undefined : retry };
  const { attempts = 3, delayMs = 20, maxDelayMs = 1000 } = given;
  const { database } = plan.configuration;
  if (attempt >= attempts || ownScope?.transaction.control.committedEarly) return undefined;
  const isPassing = (each: object): boolean =>
    each instanceof DeadlockError || notStored.has(each) || database.isConflict(each);
  if (!errorChain(error).some(isPassing)) return undefined;
  return Math.ceil(Math.min(maxDelayMs, delayMs * 2 ** (attempt - 1)) * (0.5 + Math.random() / 2));
}
