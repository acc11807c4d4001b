import { join } from 'node:path';
import { expect } from 'chai';
import ts from 'typescript';
import { generateClient } from '../../support/prisma/generate';

const USE = `
  import { configure } from 'locked-transactional';
  import { prismaDatabase } from 'locked-transactional/prisma';
  import { PrismaClient } from './client';

  type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
  declare const plain: PrismaClient;
  declare class PrismaService extends PrismaClient { own(): string }
  declare const service: PrismaService;
  const extended = plain.$extends({
    result: { counter: { twice: { needs: { value: true }, compute: ({ value }) => value * 2 } } },
  });

  const clients = [prismaDatabase(plain).client, prismaDatabase(extended).client, prismaDatabase(service).client] as const;
  export const kept: Same<typeof clients, readonly [PrismaClient, typeof extended, PrismaService]> = true;
  export const twice: Promise<number> = clients[1].counter.findFirstOrThrow().then((row) => row.twice);
  configure({ database: prismaDatabase(extended, { guard: false }) });

  void clients[0].counter.findFirst({ where: { missing: 1 } }); // wrong
  prismaDatabase(PrismaClient); // wrong
  void plain.$transaction(async (tx) => void prismaDatabase(tx)); // wrong
`;

describe('the types of prismaDatabase', () => {
  for (const major of [7, 6] as const) {
    it(`keep those of a Prisma ${major} client, and refuse what is not one`, function () {
      this.timeout(600_000);
      const file = join(generateClient(major, 'postgresql'), '..', 'use.ts');
      const src = join(__dirname, '..', '..', '..', 'src');
      const options: ts.CompilerOptions = {
        strict: true,
        skipLibCheck: true,
        target: ts.ScriptTarget.ES2023,
        module: ts.ModuleKind.Node20,
        types: ['node'],
        paths: {
          'locked-transactional': [join(src, 'index.ts')],
          'locked-transactional/prisma': [join(src, 'orms', 'prisma', 'index.ts')],
        },
      };
      const host = ts.createCompilerHost(options);
      host.readFile = (name) => (name === file ? USE : ts.sys.readFile(name));
      const program = ts.createProgram([file], options, host);
      const source = program.getSourceFile(file)!;
      const lines = USE.split('\n');
      const faulty = program
        .getSemanticDiagnostics(source)
        .map(({ start }) => lines[source.getLineAndCharacterOfPosition(start!).line]);
      expect(faulty).to.eql(lines.filter((line) => line.endsWith('// wrong')));
    });
  }
});
