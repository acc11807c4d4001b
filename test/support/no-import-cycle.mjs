import { existsSync, readFileSync } from 'node:fs';
import { dirname, relative, resolve } from 'node:path';
import ts from 'typescript';

function locate(from, specifier) {
  if (!specifier.startsWith('.')) return undefined;
  const base = resolve(dirname(from), specifier);
  return [`${base}.ts`, `${base}/index.ts`].find((file) => existsSync(file));
}

function importsOf(file) {
  const { importedFiles } = ts.preProcessFile(readFileSync(file, 'utf8'));
  return importedFiles.flatMap(({ fileName }) => locate(file, fileName) ?? []);
}

/** An ESLint rule. The published ones pass over imports of types, which tangle a design just as much. */
export const noImportCycle = {
  create(context) {
    const seen = new Set();
    const pathBack = (file) => {
      if (file === context.filename) return [];
      if (seen.has(file)) return undefined;
      seen.add(file);
      for (const next of importsOf(file)) {
        const rest = pathBack(next);
        if (rest) return [relative(context.cwd, file), ...rest];
      }
      return undefined;
    };
    const visit = (node) => {
      const target = node.source && locate(context.filename, node.source.value);
      const path = target && pathBack(target);
      if (path) context.report({ node, message: `This import leads back here, through ${path.join(' -> ')}.` });
    };
    return { ImportDeclaration: visit, ExportNamedDeclaration: visit, ExportAllDeclaration: visit };
  },
};
