import { checkOptions, flag } from '../../support/check-options';
import { refuseSecondCopy } from '../../support/copies';

/** Checks the options that every adapter takes, and that no other copy of the library has the ORM object. */
export function guardOption(owner: string, resource: object, options: unknown): boolean {
  const { guard = true } = checkOptions<{ guard?: boolean }>(owner, options, { guard: flag });
  refuseSecondCopy(resource);
  return guard;
}
