// The tests run the page's own code, so the two cannot differ.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import ts from 'typescript';

const PAGE = readFileSync(join(__dirname, '..', '..', 'docs', 'recipes.md'), 'utf8');

function blockUnder(heading: string, language: string): string {
  const section = PAGE.split(/^#+ /m).find((text) => text.startsWith(`${heading}\n`)) ?? '';
  const blocks = Array.from(section.matchAll(/^```(\w+)\n([^]*?)^```/gm)).filter(([, name]) => name === language);
  if (blocks.length !== 1) throw new Error(`The page has ${blocks.length} ${language} blocks under "${heading}".`);
  return blocks[0][2];
}

/** The statements of the one sql block under the heading, which has one on each line. */
export function recipeSql(heading: string): string[] {
  return blockUnder(heading, 'sql').trim().split('\n');
}

/** Runs the one ts block under the heading, and returns its exports. `declared` is what the block takes for granted. */
export function loadRecipe<Exports>(heading: string, declared: Record<string, unknown> = {}): Exports {
  const { outputText } = ts.transpileModule(blockUnder(heading, 'ts'), {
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
