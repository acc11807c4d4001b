import { codeOn, runCodeOn } from '../support/page-code';

/** The statements of the one sql block under the heading, which has one on each line. */
export const recipeSql = (heading: string) => codeOn('recipes.md', heading, 'sql').trim().split('\n');

export const loadRecipe = <Exports>(heading: string, declared?: Record<string, unknown>) =>
  runCodeOn<Exports>('recipes.md', heading, declared);
