import type { Substitution } from './world/loader';

/** One of the invariant's checks, taken out of the engine. The simulator must notice. */
export interface Mutation {
  name: string;
  substitutions: Substitution[];
  /** A seed that caught it once, to try first. `npm run simulate -- --mutation <name>` finds one. */
  seed?: number;
}

export const MUTATIONS: Mutation[] = [];
