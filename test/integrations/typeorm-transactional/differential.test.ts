import { expect } from 'chai';
import { databaseUrl } from '../../support/stack';
import { COMPAT, ORIGINAL, type Setup } from './application';
import { inProcess } from './in-process';
import type { Observation } from './observe';
import { scenarios } from './scenarios';

interface Correction {
  original: Observation;
  compat: Observation;
  /** Where the original has the fault, if not everywhere. */
  where?(setup: Omit<Setup, 'url'>): boolean;
}

const onPostgres: Correction['where'] = ({ dialect }) => dialect === 'postgres';
const onAsyncLocalStorage: Correction['where'] = ({ storageDriver = 'CLS_HOOKED' }) => storageDriver !== 'CLS_HOOKED';

const FAILED = 'call threw Error: failed';
const RETURNED = 'call returned undefined';

/** Every difference that is allowed. docs/from-typeorm-transactional.md has a row for each. */
const CORRECTIONS: Record<string, Correction> = {
  'a stored manager': {
    original: { rows: ['row'], log: [FAILED] },
    compat: { rows: [], log: [FAILED] },
    where: onPostgres,
  },
  'a write after the rollback': {
    original: { rows: ['row'], log: ['outer threw Error: failed', RETURNED] },
    compat: { rows: [], log: ['outer threw Error: failed', 'call threw TransactionEndedError'] },
  },
  'a repository in a failing dataSource.transaction': {
    original: { rows: ['row'], log: [FAILED] },
    compat: { rows: [], log: [FAILED] },
    where: onPostgres,
  },
  'a repository in a failing inner dataSource.transaction': {
    original: { rows: ['row'], log: [RETURNED] },
    compat: { rows: [], log: [RETURNED] },
    where: onPostgres,
  },
  "a repository of one's own runner": {
    original: { rows: [], log: [FAILED] },
    compat: { rows: ['row'], log: [FAILED] },
    where: onPostgres,
  },
  'a swallowed SQL error': {
    original: { rows: [], log: [RETURNED, 'outer commit hook', 'outer complete hook: undefined'] },
    compat: {
      rows: [],
      log: [
        'call threw UnexpectedRollbackError',
        'outer rollback hook: UnexpectedRollbackError',
        'outer complete hook: UnexpectedRollbackError',
      ],
    },
    where: onPostgres,
  },
  'a hook in a savepoint that rolls back': {
    original: { rows: [], log: [RETURNED, 'savepoint commit hook', 'savepoint complete hook: undefined'] },
    compat: { rows: [], log: [RETURNED, 'savepoint complete hook: undefined'] },
  },
  'a joined call that nobody awaits': {
    original: { rows: ['row'], log: ['outer call done', 'joined call done', RETURNED] },
    compat: { rows: ['row'], log: ['joined call done', 'outer call done', RETURNED] },
  },
  'context values': {
    original: { rows: [], log: ['call returned [true,null,null]'] },
    compat: { rows: [], log: ['call returned [true,"outer","outer"]'] },
    where: onAsyncLocalStorage,
  },
  'a hook that comes too late': {
    original: {
      rows: [],
      log: ['call threw Error: No hook manager found in context. Are you using @Transactional()?'],
    },
    compat: { rows: [], log: [RETURNED] },
    where: onAsyncLocalStorage,
  },
  'instanceof TransactionalError': {
    original: { rows: [], log: ['call returned false'] },
    compat: { rows: [], log: ['call returned true'] },
  },
};

const SETUPS: Omit<Setup, 'url'>[] = [
  { dialect: 'postgres' },
  { dialect: 'postgres', storageDriver: 'CLS_HOOKED', patch: false },
  { dialect: 'postgres', storageDriver: 'ASYNC_LOCAL_STORAGE' },
  { dialect: 'sqlite', storageDriver: 'AUTO' },
];

const withoutAdvice = ({ rows, log }: Observation) => ({
  rows,
  log: log.map((line) => line.replace(/(TransactionEndedError|UnexpectedRollbackError): .*/, '$1')),
});

for (const setup of SETUPS) {
  describe(`typeorm-transactional against the original, with ${JSON.stringify(setup)}`, () => {
    const names = Object.keys(scenarios);
    let original: Record<string, Observation>;
    let compat: Record<string, Observation>;

    before(async function () {
      this.timeout(600_000);
      const observe = async (packageName: string) => {
        const [url, otherUrl] = [await databaseUrl(setup.dialect), await databaseUrl(setup.dialect)];
        return inProcess<typeof original>('./observe', 'observe', packageName, { ...setup, url }, otherUrl, names);
      };
      [original, compat] = await Promise.all([observe(ORIGINAL), observe(COMPAT)]);
    });

    for (const name of names) {
      const correction = CORRECTIONS[name];
      if (correction && (correction.where?.(setup) ?? true)) {
        it(`corrects: ${name}`, () => {
          expect(original[name]).to.deep.equal(correction.original);
          expect(withoutAdvice(compat[name])).to.deep.equal(correction.compat);
        });
      } else {
        it(`agrees: ${name}`, () => {
          expect(original[name].log.join()).to.match(/call (returned|threw)/);
          expect(original[name].log.join()).not.to.match(/TypeError|QueryFailedError/);
          expect(compat[name]).to.deep.equal(original[name]);
        });
      }
    }
  });
}
