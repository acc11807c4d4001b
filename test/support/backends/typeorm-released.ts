import { requireReleased } from '../release';
import type { BackendOptions } from './backend';
import { open as openTypeorm } from './typeorm';

/** The first release's adapter, which stands for any that was written against the interfaces exported then. */
export const open = (options: BackendOptions) =>
  openTypeorm(options, requireReleased('locked-transactional/typeorm').typeormDatabase);
