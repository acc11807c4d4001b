// Installs the packed library with one adapter's peers alone, as the manual says, and runs the manual's example:
//   node -r ./test/support/register.cjs test/consumers/adapters.ts <tarball>
import assert from 'node:assert/strict';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { codeOn } from '../support/page-code';
import { startServer } from '../support/servers';
import { copyInto, emptyFolder, npm, tarballArgument } from './install';

const PAGE = 'drizzle-kysely-pg.md';
const TOOLS = ['typescript@~6.0', '@types/node@20', '@types/pg'];
const COMPILE =
  'tsc main.mts --strict --target es2022 --lib esnext --module node20 --types node --experimentalDecorators';

async function runExample(heading: string, tarball: string, DATABASE_URL: string) {
  const folder = emptyFolder(heading);
  const [, , , ...peers] = codeOn(PAGE, heading, 'sh').trim().split(' ');
  writeFileSync(join(folder, 'package.json'), '{}');
  await npm(folder, ['install', '--no-audit', '--no-fund', '--prefer-offline', tarball, ...peers, ...TOOLS]);
  for (const other of ['typeorm', '@prisma']) assert(!existsSync(join(folder, 'node_modules', other)));
  writeFileSync(join(folder, 'shop.mts'), codeOn(PAGE, heading));
  copyInto(folder, 'test/consumers/adapters/main.mts', 'main.mts');
  // Drizzle's own declarations name drivers that are not installed.
  await npm(folder, ['exec', '-c', `${COMPILE} ${heading === 'Drizzle' ? '--skipLibCheck' : ''}`]);
  await npm(folder, ['exec', '-c', 'node main.mjs'], { DATABASE_URL });
}

async function main() {
  const tarball = tarballArgument();
  const postgres = await startServer('postgres');
  try {
    for (const heading of ['Drizzle', 'Kysely', 'pg']) await runExample(heading, tarball, postgres.url);
  } finally {
    await postgres.stop();
  }
}

void main();
