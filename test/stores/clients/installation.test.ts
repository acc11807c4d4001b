import { expect } from 'chai';
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import ts from 'typescript';
import { installPinned } from '../../support/pinned';
import { useNodeRedis } from './libraries';

const root = join(__dirname, '..', '..', '..');
const options: ts.CompilerOptions = {
  module: ts.ModuleKind.Node20,
  lib: ['lib.es2023.d.ts', 'lib.esnext.disposable.d.ts'],
  strict: true,
  types: ['node'],
  typeRoots: [join(root, 'node_modules/@types')],
};
const IOREDIS = (name: string) => `
  import { Cluster, Redis } from '${name}';
  export const stores = [redisLocks(new Redis()), redisLocks(new Cluster([])), redlock([new Redis()])];`;
const NODE_REDIS = (name: string) => `
  import { createClient, createCluster, createSentinel, RESP_TYPES } from '${name}';
  export const stores = [
    redisLocks(createClient()),
    redisLocks(createClient({ RESP: 3 }).withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer })),
    redisLocks(createCluster({ rootNodes: [] })),
    redisLocks(createSentinel({ name: 'locks', sentinelRootNodes: [] })),
    redlock([createClient()]),
  ];`;

describe('a project with one Redis client', () => {
  useNodeRedis();
  let folder: string;
  before(() => {
    folder = mkdtempSync(join(tmpdir(), 'locked-transactional-'));
    const emit = { declaration: true, emitDeclarationOnly: true, rootDir: join(root, 'src'), outDir: folder };
    ts.createProgram([join(root, 'src/stores/index.ts')], { ...options, ...emit, noCheck: true }).emit();
  });
  after(() => rmSync(folder, { recursive: true }));

  it('finds no client imported by the declarations of the stores', () => {
    const files = readdirSync(join(folder, 'stores'), { recursive: true, encoding: 'utf8' });
    const imports = (file: string) =>
      /['"](ioredis|@?redis)['"/]/.test(readFileSync(join(folder, 'stores', file), 'utf8'));
    expect(files.filter((file) => file.endsWith('.d.ts') && imports(file))).to.deep.equal([]);
  });

  it('loads the entry without loading any client', () => {
    const script = `require('locked-transactional/redis'); console.log(Object.keys(require.cache).join('\\n'))`;
    const loaded = execFileSync(process.execPath, ['-r', join(root, 'test/support/register.cjs'), '-e', script]);
    expect(String(loaded)).to.include('redis-semaphore');
    expect(String(loaded)).not.to.match(/node_modules.(ioredis|iovalkey|@?redis)[\\/]/);
  });

  it('has types that take each client', () => {
    const projects = [
      [root, 'ioredis', IOREDIS],
      [root, 'iovalkey', IOREDIS],
      [root, 'redis', NODE_REDIS],
      [installPinned('node-redis-5'), 'redis', NODE_REDIS],
    ] as const;
    // Each client is visible to its own project alone, and none to the declarations.
    const mains = projects.map(([from, name, source], index) => {
      const project = join(folder, `project-${index}`);
      mkdirSync(join(project, 'node_modules'), { recursive: true });
      symlinkSync(join(from, 'node_modules', name), join(project, 'node_modules', name));
      writeFileSync(join(project, 'main.ts'), `import { redisLocks, redlock } from '../stores';${source(name)}`);
      return join(project, 'main.ts');
    });
    const program = ts.createProgram(mains, options);
    const ours = program.getSourceFiles().filter(({ fileName }) => !fileName.includes('node_modules'));
    expect(ours.length).to.be.above(mains.length + 3);
    const problems = ours.flatMap((file) => program.getSemanticDiagnostics(file));
    expect(problems.map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText, ' '))).to.deep.equal([]);
  });
});
