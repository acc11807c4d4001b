// The tests run the manual's own code, so the two cannot differ.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import ts from 'typescript';

/** The one block of that language under the heading of a page in docs/. */
export function codeOn(page: string, heading: string, language = 'ts'): string {
  const text = readFileSync(join(__dirname, '..', '..', 'docs', page), 'utf8');
  const section = text.split(/^#+ /m).find((each) => each.startsWith(`${heading}\n`)) ?? '';
  const blocks = Array.from(section.matchAll(new RegExp(`^\`{3}${language}\n([^]*?)^\`{3}`, 'gm')), ([, code]) => code);
  if (blocks.length !== 1) throw new Error(`${page} has ${blocks.length} ${language} blocks under "${heading}".`);
  return blocks[0];
}

/** Runs that block, and returns its exports. `declared` is what the block takes for granted. */
export function runCodeOn<Exports>(page: string, heading: string, declared: Record<string, unknown> = {}): Exports {
  const { outputText } = ts.transpileModule(codeOn(page, heading), {
    compilerOptions: {
      target: ts.ScriptTarget.ES2022,
      module: ts.ModuleKind.CommonJS,
      experimentalDecorators: true,
      emitDecoratorMetadata: true,
    },
  });
  const scope = { ...declared, require, exports: {} };
  new Function(...Object.keys(scope), outputText)(...Object.values(scope));
  return scope.exports as Exports;
}
