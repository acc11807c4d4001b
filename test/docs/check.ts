// Type-checks every ts block of the manual as a module of its own, and follows every link between its pages.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import ts from 'typescript';

const SCREEN_WIDTH = 120;
const root = join(__dirname, '..', '..');
const pages = ['README.md', 'CONTRIBUTING.md', ...readdirSync(join(root, 'docs')).map((name) => `docs/${name}`)]
  .filter((page) => page.endsWith('.md'))
  .map((page) => ({ page, text: readFileSync(join(root, page), 'utf8') }));

function anchorsOf(text: string): string[] {
  return Array.from(text.matchAll(/^#+ (.*)$/gm), ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

function brokenLinks(): string[] {
  return pages.flatMap(({ page, text }) =>
    Array.from(text.replace(/```[^]*?```/g, '').matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g))
      .filter(([, file, anchor]) => {
        const target = file ? join(root, dirname(page), file) : join(root, page);
        return !existsSync(target) || (anchor && !anchorsOf(readFileSync(target, 'utf8')).includes(anchor));
      })
      .map(([link]) => `${page}: broken link ${link}`),
  );
}

// Padded, so that the compiler's line numbers are the page's. Blocks that begin with their path can import each other.
const examples = new Map(
  pages.flatMap(({ page, text }) =>
    Array.from(text.matchAll(/^```ts\n([^]*?)^```/gm), ({ index, 1: code }) => {
      const line = text.slice(0, index).split('\n').length;
      const path = /^\/\/ (\S+\.ts)\n/.exec(code)?.[1];
      return [
        join(root, path ? `${page}.files/${path}` : `${page}.${line}.mts`),
        `${'\n'.repeat(line)}${code}\nexport {};`,
      ] as const;
    }),
  ),
);

function typeErrors(): string[] {
  const options: ts.CompilerOptions = {
    target: ts.ScriptTarget.ES2022,
    module: ts.ModuleKind.Node20,
    strict: true,
    experimentalDecorators: true,
    skipLibCheck: true,
    noEmit: true,
    types: ['node', 'mocha'],
  };
  const host = ts.createCompilerHost(options);
  const { readFile, fileExists } = host;
  host.fileExists = (file) => examples.has(file) || fileExists(file);
  delete host.directoryExists;
  host.readFile = (file) => examples.get(file) ?? readFile(file);
  const program = ts.createProgram([...examples.keys(), join(__dirname, 'ambient.d.ts')], options, host);
  return ts.getPreEmitDiagnostics(program).map((diagnostic) => ts.formatDiagnostic(diagnostic, host).trim());
}

/** People read this page during an outage, often in a terminal. */
function wideFaultRows(): string[] {
  const { page, text } = pages.find(({ page }) => page === 'docs/faults.md')!;
  const isWide = (line: string) => line.startsWith('|') && line.length > SCREEN_WIDTH;
  return text.split('\n').flatMap((line, index) => (isWide(line) ? `${page}:${index + 1}: wider than a screen` : []));
}

const problems = [...brokenLinks(), ...wideFaultRows(), ...typeErrors()];
console.log(
  [...problems, `${examples.size} examples on ${pages.length} pages: ${problems.length} problems`].join('\n'),
);
process.exitCode = problems.length > 0 ? 1 : 0;
