import { join, posix } from 'node:path';
import { expect } from 'chai';
import ts from 'typescript';
import { buildRelease, requireReleased } from '../support/release';

const root = join(__dirname, '..', '..');
const release = buildRelease();
const fixture = join(__dirname, 'fixtures', 'implementations.ts');

/** The declaration file of each entry, from the package's folder. */
function declarationsOf(folder: string): Map<string, string> {
  const { name, exports } = require(join(folder, 'package.json'));
  const entries = Object.entries<{ types?: string }>(exports);
  return new Map(entries.flatMap(([entry, { types }]) => (types ? [[posix.join(name, entry), types]] : [])));
}

const entries = [...declarationsOf(release)].map(([entry, types]) => ({
  entry,
  released: join(release, types),
  today: join(root, declarationsOf(root).get(entry)?.replace('dist', 'src').replace('.d.ts', '.ts') ?? 'missing'),
}));

describe("today's exports", () => {
  let program: ts.Program;
  before(function () {
    this.timeout(180_000);
    const main = entries.find(({ entry }) => entry === 'locked-transactional')!;
    program = ts.createProgram([fixture, ...entries.flatMap(({ released, today }) => [released, today])], {
      target: ts.ScriptTarget.ES2022,
      module: ts.ModuleKind.Node20,
      lib: ['lib.es2023.d.ts', 'lib.esnext.disposable.d.ts'],
      types: ['node'],
      typeRoots: [join(root, 'node_modules', '@types')],
      paths: { 'locked-transactional': [main.today], released: [main.released] },
      strict: true,
      noErrorTruncation: true,
    });
  });

  function declaredNames(file: string): string[] {
    const checker = program.getTypeChecker();
    const module = checker.getSymbolAtLocation(program.getSourceFile(file)!)!;
    return checker.getExportsOfModule(module).map(({ name }) => name);
  }

  for (const { entry, released, today } of entries) {
    it(`include the release's values and types in ${entry}`, () => {
      const values = Object.keys(requireReleased(entry));
      expect(values).not.to.have.length(0);
      expect(Object.keys(require(entry))).to.include.members(values);
      expect(declaredNames(today)).to.include.members(declaredNames(released));
    });
  }

  it("accept an adapter and a store that are typed against the release's declarations", () => {
    const source = program.getSourceFile(fixture)!;
    const errors = [...program.getSyntacticDiagnostics(source), ...program.getSemanticDiagnostics(source)];
    expect(errors.map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText, '\n'))).to.deep.equal([]);
  });
});
