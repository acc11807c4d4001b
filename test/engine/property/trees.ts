import fc from 'fast-check';
import type { Propagation } from 'locked-transactional';

export const KEYS = ['a', 'b', 'c'];
export const MOST_CALLS = 24;

/** A call, and what its method does: write, call its children, then perhaps throw. */
export interface Tree {
  /** A propagation, a lock with no transaction of its own, or the ORM's own transaction call. */
  kind: Propagation | 'lock' | 'orm';
  keys: string[];
  /** `all` is Promise.all, which leaves the siblings running when one fails. */
  order: 'sequence' | 'allSettled' | 'all';
  children: Tree[];
  throws: boolean;
  /** Whether its parent swallows its failure. */
  caught: boolean;
}

const KINDS: Tree['kind'][] = [
  ...(['REQUIRED', 'REQUIRED', 'REQUIRED', 'NESTED', 'NESTED', 'NESTED', 'REQUIRES_NEW', 'REQUIRES_NEW'] as const),
  ...(['lock', 'lock', 'orm', 'SUPPORTS', 'NOT_SUPPORTED', 'MANDATORY', 'NEVER'] as const),
];

const oneIn = (n: number) => fc.nat(n - 1).map((drawn) => drawn === n - 1);

function tree(depth: number, orders: Tree['order'][], kinds = KINDS, mostKeys = 2): fc.Arbitrary<Tree> {
  return fc
    .record(
      {
        kind: fc.constantFrom(...kinds),
        keys: fc.shuffledSubarray(KEYS, { maxLength: mostKeys }),
        order: fc.constantFrom(...orders),
        children:
          depth === 0 ? fc.constant<Tree[]>([]) : fc.array(tree(depth - 1, orders, kinds, mostKeys), { maxLength: 3 }),
        throws: oneIn(5),
        caught: oneIn(3).map((passedOn) => !passedOn),
      },
      { noNullPrototype: true },
    )
    .map((call) => {
      if (call.kind === 'orm') return { ...call, keys: [] };
      return call.kind === 'lock' && call.keys.length === 0 ? { ...call, keys: [KEYS[0]] } : call;
    });
}

const size = (trees: Tree[]): number => trees.reduce((sum, { children }) => sum + 1 + size(children), 0);
const small = (trees: Tree[]) => size(trees) <= MOST_CALLS;
const ANY_ORDER: Tree['order'][] = ['sequence', 'allSettled', 'all'];

/** Nothing runs side by side, so the rules allow exactly one outcome. */
export const sequentialTree = fc.tuple(tree(3, ['sequence'])).filter(small);
export const parallelTree = fc.tuple(tree(3, ANY_ORDER)).filter(small);
/** One transaction that is full of parallel savepoints and joined calls, which trees of all kinds seldom are. */
export const savepointTree = fc
  .array(tree(1, ANY_ORDER, ['NESTED', 'NESTED', 'orm', 'REQUIRED', 'lock'], 1), { minLength: 2, maxLength: 4 })
  .map((children): Tree[] => [{ kind: 'REQUIRED', keys: [], order: 'all', children, throws: false, caught: true }]);
export const rivalTrees = fc.array(tree(2, ANY_ORDER), { minLength: 2, maxLength: 4 }).filter(small);
/** In a batch, a child outside the transaction may only insert, and a call reads the counter of each of its keys. */
function insertingOutside(call: Tree, outside = false): Tree {
  const left = outside || call.kind === 'REQUIRES_NEW' || call.kind === 'NOT_SUPPORTED';
  const own = left ? { kind: call.kind === 'lock' ? ('SUPPORTS' as const) : call.kind, keys: [] } : {};
  return { ...call, ...own, children: call.children.map((child) => insertingOutside(child, left)) };
}

/** Outermost calls that are alike, so that they can share a commit. */
export const batchedTrees = fc
  .array(tree(2, ANY_ORDER), { minLength: 3, maxLength: 6 })
  .filter(small)
  .map((trees) => trees.map((root) => insertingOutside({ ...root, kind: 'REQUIRED', keys: [KEYS[0]] })));
