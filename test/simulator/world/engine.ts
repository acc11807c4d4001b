import { join } from 'node:path';
import type * as Library from 'locked-transactional';
import { buildRelease } from '../../support/release';
import { Loader, type Substitution } from './loader';
import { Platform } from './platform';

export type EngineName = 'current' | 'release';

type ControlClass = new (channel: object, hints: object) => Library.TransactionControl;

/** The engine as one process has loaded it. */
export interface EngineCopy {
  platform: Platform;
  library: typeof Library;
  controls: { postgres: ControlClass; mysql: ControlClass };
}

/** The real engine, once for each simulated process. The copies are kept from run to run, since loading is slow. */
export class Engine {
  readonly #loaders: { loader: Loader; platform: Platform }[] = [];
  #copies: EngineCopy[] = [];

  constructor(
    readonly name: EngineName,
    private readonly substitutions: readonly Substitution[] = [],
  ) {}

  copy(index: number): EngineCopy {
    return (this.#copies[index] ??= this.#load(index));
  }

  /** After a run that may have left something in a module's state. */
  reset(): void {
    for (const each of this.#loaders) each?.loader.reset();
    this.#copies = [];
  }

  #load(index: number): EngineCopy {
    const { loader, platform } = (this.#loaders[index] ??= this.#createLoader(index));
    const sql = this.name === 'release' ? 'guard' : 'sql';
    platform.process = undefined;
    return {
      platform,
      library: loader.load('index'),
      controls: {
        postgres: loader.load<Record<string, ControlClass>>(`${sql}/postgres`).PostgresControl,
        mysql: loader.load<Record<string, ControlClass>>(`${sql}/mysql`).MysqlControl,
      },
    };
  }

  #createLoader(index: number): { loader: Loader; platform: Platform } {
    const root = this.name === 'release' ? buildRelease() : join(__dirname, '..', '..', '..');
    const platform = new Platform(index);
    return { loader: new Loader(join(root, 'src'), platform, this.substitutions), platform };
  }
}
