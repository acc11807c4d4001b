import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import Module from 'node:module';
import { dirname, join } from 'node:path';
import type { Platform } from './platform';

/** A change to the engine's source, made as it loads. */
export interface Substitution {
  /** Relative to `src`. */
  file: string;
  /** Must occur exactly once. */
  text: string;
  replacement: string;
}

type Factory = (...args: unknown[]) => void;
type Compilable = Module & { _compile(code: string, file: string): void };

const cache = join(__dirname, '..', '..', '..', 'node_modules', '.cache', 'simulator');

function transpile(source: string, fileName: string): string {
  const { version } = require('typescript/package.json');
  const cached = join(cache, createHash('sha1').update([version, fileName, source].join('\0')).digest('hex'));
  if (!existsSync(cached)) {
    const compilerOptions = { target: 'ES2022', module: 'CommonJS', inlineSourceMap: true };
    const { outputText } = require('typescript').transpileModule(source, { fileName, compilerOptions });
    mkdirSync(cache, { recursive: true });
    writeFileSync(`${cached}.${process.pid}`, outputText);
    renameSync(`${cached}.${process.pid}`, cached);
  }
  return readFileSync(cached, 'utf8');
}

/** Loads a private copy of the engine, whose globals and built-in modules come from the platform. */
export class Loader {
  readonly #substituted = new Map<string, string>();
  readonly #factories = new Map<string, Factory>();
  readonly #resolved = new Map<string, string>();
  readonly #modules = new Map<string, { exports: unknown }>();

  constructor(
    private readonly src: string,
    private readonly platform: Platform,
    substitutions: readonly Substitution[],
  ) {
    for (const { file, text, replacement } of substitutions) {
      const parts = this.#source(join(src, file)).split(text);
      if (parts.length !== 2) throw new Error(`${file} has this text ${parts.length - 1} times, not once: ${text}`);
      this.#substituted.set(join(src, file), parts.join(replacement));
    }
  }

  load<Exports>(name: string): Exports {
    return this.#require(this.src, `./${name}`) as Exports;
  }

  /** Drops the state of every module, and keeps the compiled code. */
  reset(): void {
    this.#modules.clear();
  }

  #source(file: string): string {
    return this.#substituted.get(file) ?? readFileSync(file, 'utf8');
  }

  #require(folder: string, request: string): unknown {
    if (!request.startsWith('.')) return this.platform.modules[request.replace(/^node:/, '')] ?? require(request);
    const file = this.#resolve(join(folder, request));
    let module = this.#modules.get(file);
    if (!module) {
      this.#modules.set(file, (module = { exports: {} }));
      const requireHere = (next: string): unknown => this.#require(dirname(file), next);
      this.#factory(file)(module.exports, requireHere, module, ...Object.values(this.platform.globals));
    }
    return module.exports;
  }

  #resolve(path: string): string {
    if (!this.#resolved.has(path)) {
      this.#resolved.set(path, existsSync(`${path}.ts`) ? `${path}.ts` : join(path, 'index.ts'));
    }
    return this.#resolved.get(path)!;
  }

  #factory(file: string): Factory {
    if (!this.#factories.has(file)) {
      const names = ['exports', 'require', 'module', ...Object.keys(this.platform.globals)];
      // Through Node's own compiler, and with no line added, so that stack traces follow the source map.
      const wrapper = new Module(file) as Compilable;
      wrapper._compile(`module.exports = function (${names}) {${transpile(this.#source(file), file)}\n}`, file);
      this.#factories.set(file, wrapper.exports);
    }
    return this.#factories.get(file)!;
  }
}
