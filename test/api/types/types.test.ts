import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'chai';
import ts from 'typescript';

const root = join(__dirname, '..', '..', '..');
const fixture = join(__dirname, 'fixtures', 'usage.ts');
const lines = readFileSync(fixture, 'utf8').split('\n');

/** The text that the error must contain, by the index of the line that must fail. */
const refusals = new Map(
  lines.flatMap((line, index) => {
    const text = /^\s*\/\/ refused: (.+)/.exec(line)?.[1];
    return text ? [[index + 1, text] as const] : [];
  }),
);

function compile(experimentalDecorators: boolean): { line: number; text: string }[] {
  const program = ts.createProgram([fixture], {
    target: ts.ScriptTarget.ES2022,
    module: ts.ModuleKind.Node20,
    lib: ['lib.es2023.d.ts'],
    types: ['node'],
    typeRoots: [join(root, 'node_modules', '@types')],
    paths: { 'locked-transactional': [join(root, 'src', 'index.ts')] },
    strict: true,
    exactOptionalPropertyTypes: true,
    noErrorTruncation: true,
    experimentalDecorators,
  });
  const source = program.getSourceFile(fixture)!;
  return [...program.getSyntacticDiagnostics(source), ...program.getSemanticDiagnostics(source)].map((diagnostic) => ({
    line: source.getLineAndCharacterOfPosition(diagnostic.start ?? 0).line,
    text: ts.flattenDiagnosticMessageText(diagnostic.messageText, '\n'),
  }));
}

for (const standard of ['legacy', 'standard']) {
  describe(`types, with ${standard} decorators`, () => {
    let errors: ReturnType<typeof compile>;
    before(() => void (errors = compile(standard === 'legacy')));

    it('accepts everything that is not marked as refused', () => {
      const unexpected = errors.filter(({ line }) => !refusals.has(line));
      expect(unexpected.map(({ line, text }) => `usage.ts:${line + 1}: ${text}`)).to.deep.equal([]);
    });

    for (const [index, expected] of refusals) {
      const code = lines[index].trim();
      it(`refuses ${code.startsWith('@') ? `${code} on ${/(\w+)(\(| =)/.exec(lines[index + 1])?.[1]}` : code}`, () => {
        const texts = errors.filter(({ line }) => line === index).map(({ text }) => text);
        expect(texts.join('\n')).to.include(expected);
      });
    }
  });
}
