import type { DataSource, QueryRunner } from 'typeorm';
import type { DatabaseHost } from '../../contracts/host';
import type { Source } from './driver';
import { mustJoin } from './late-work';
import { runPlainly } from './persistence';
import { linkOf } from './runner';
import { asTemporary, temporaryRunner } from './temporary-runner';
import { lent } from './unrouted';

interface Builder {
  readonly expressionMap: { readonly useTransaction: boolean };
  readonly queryRunner: QueryRunner | undefined;
  obtainQueryRunner(): QueryRunner;
}

type Method = (this: Builder, ...args: unknown[]) => unknown;

/** Those that return another builder, or that can ask for a transaction. */
const BUILDING = [
  'select',
  'insert',
  'update',
  'delete',
  'softDelete',
  'restore',
  'relation',
  'clone',
  'createQueryBuilder',
];
const ASKING = ['useTransaction', 'setFindOptions'];
/** Those that begin it. The other ways to run a query call one of these. */
const RUNNING = ['execute', 'getRawMany', 'getRawAndEntities', 'getCount', 'getExists', 'getManyAndCount'];

function callOriginal(builder: Builder, name: string, args: unknown[]): unknown {
  return (builder.constructor.prototype as Record<string, Method | undefined>)[name]?.apply(builder, args);
}

/** For the runner of a builder that is made in a transaction. Under a key that this does not keep, it joins the current one. */
export function lockFollower(source: Source, currentRunner: () => QueryRunner | undefined): ProxyHandler<QueryRunner> {
  return {
    get(madeWith, name) {
      const current = currentRunner() ?? madeWith;
      const stays = current === madeWith || !mustLeave(madeWith, source.host());
      return (stays ? madeWith : current)[name as keyof QueryRunner];
    },
  };
}

function mustLeave(madeWith: QueryRunner, host: DatabaseHost | undefined): boolean {
  return Boolean(host?.followsLockedRollback?.() || (host?.isUnderLock() && !linkOf(madeWith)?.keepsCallersKeys?.()));
}

/**
 * Returns the function that prepares a query builder with no runner. Whenever it was made, under a lock it joins the
 * current transaction or reads from the primary. It treats a transaction of its own as `save()` does.
 */
export function builderWatcher(dataSource: DataSource, source: Source): <T>(builder: T) => T {
  const building = [...BUILDING, ...ASKING].map((name): [string, Method] => [
    name,
    function (...args) {
      return watch(callOriginal(this, name, args));
    },
  ]);
  building.push([
    'obtainQueryRunner',
    function () {
      const host = this.queryRunner ? undefined : source.host();
      if (mustJoin(host)) {
        const current = dataSource.manager.queryRunner;
        return current ? lent(current) : temporaryRunner(dataSource);
      }
      const runner = callOriginal(this, 'obtainQueryRunner', []) as QueryRunner;
      return host?.checksStatements() ? asTemporary(runner) : runner;
    },
  ]);
  const running = RUNNING.map((name): [string, Method] => [
    name,
    function (...args) {
      if (this.queryRunner || !this.expressionMap.useTransaction) return callOriginal(this, name, args);
      // The builder itself may run again, or twice at once.
      return runPlainly(source, this.obtainQueryRunner(), async (runner) =>
        callOriginal(Object.create(this, { queryRunner: { value: runner, writable: true } }), name, args),
      );
    },
  ]);
  const watch = <T>(given: T): T => {
    const builder = given as Builder & Record<string, Method>;
    for (const [name, method] of builder.expressionMap.useTransaction ? [...building, ...running] : building) {
      if (name in builder) builder[name] = method;
    }
    return given;
  };
  return watch;
}
