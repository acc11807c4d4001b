import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import typescript from 'typescript-eslint';
import { noImportCycle } from './test/support/no-import-cycle.mjs';

/** Forbids the files to import from the folders of src. */
function boundary(files, { never = [], peers = [], drivers = [] }) {
  const folders = (names) => `^\\.\\.?/(.*/)?(${names.join('|')})(/|$)`;
  const patterns = [
    never.length > 0 && { regex: folders(never), message: 'See the layers in docs/architecture.md.' },
    {
      regex: `^(${[...PEERS.filter((peer) => !peers.includes(peer)), ...drivers].join('|')})(/|$)`,
      message: 'An optional peer is loaded by its own entry alone.',
    },
  ];
  return {
    files,
    rules: { '@typescript-eslint/no-restricted-imports': ['error', { patterns: patterns.filter(Boolean) }] },
  };
}

const PEERS = [
  'typeorm',
  'ioredis',
  'redis',
  '@redis',
  'redis-semaphore',
  'cls-hooked',
  '@prisma',
  '@nestjs',
  '@opentelemetry',
];
const EDGES = ['cli', 'stores', 'orms', 'integrations', 'testing'];
const CORE = ['api', 'batch', 'results', 'engine', 'inspect', 'locks', 'results'];
const OUTER = ['cli', 'integrations', 'testing', ...CORE];

export default defineConfig(
  { ignores: ['**/dist', '**/build', '**/generated'] },
  js.configs.recommended,
  typescript.configs.recommended,
  {
    rules: {
      'no-undef': 'off',
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_', ignoreRestSiblings: true }],
    },
  },
  { ignores: ['src/**'], rules: { '@typescript-eslint/no-require-imports': 'off' } },
  {
    files: ['src/**/*.ts'],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    plugins: { local: { rules: { 'no-import-cycle': noImportCycle } } },
    rules: {
      'local/no-import-cycle': 'error',
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-floating-promises': 'error',
    },
  },
  boundary(['src/*.ts', 'src/api/**'], { never: [...EDGES, 'sql'] }),
  boundary(['src/index.ts'], { never: EDGES }),
  boundary(['src/batch/**', 'src/results/**'], { never: [...EDGES, 'sql', 'api'] }),
  boundary(['src/engine/**'], { never: [...EDGES, 'sql', 'api', 'batch', 'results'] }),
  boundary(['src/inspect/**'], { never: [...EDGES, 'sql', 'api', 'batch', 'results', 'engine'] }),
  boundary(['src/locks/**'], { never: [...EDGES, 'sql', 'api', 'batch', 'results', 'engine', 'inspect'] }),
  boundary(['src/support/**', 'src/contracts/**', 'src/sql/**'], { never: [...EDGES, ...CORE] }),
  boundary(['src/stores/**'], { never: [...OUTER, 'orms', 'sql'], peers: ['ioredis', 'redis-semaphore'] }),
  boundary(['src/orms/typeorm/**'], { never: [...OUTER, 'stores', 'prisma'], peers: ['typeorm'] }),
  boundary(['src/orms/prisma/**'], { never: [...OUTER, 'stores', 'typeorm'] }),
  // They use the user's own copies, which may be ES modules.
  boundary(['src/orms/{base,pg,drizzle,kysely}/**'], {
    never: [...OUTER, 'stores', 'typeorm', 'prisma'],
    drivers: ['pg', 'drizzle-orm', 'kysely'],
  }),
  // It takes the drivers from the user's project, when a URL needs them.
  boundary(['src/cli/**'], {
    never: ['orms', 'integrations', 'testing', 'api', 'batch', 'results', 'engine'],
    drivers: ['pg', 'mysql2', 'mariadb'],
  }),
);
