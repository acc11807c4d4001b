// Follows docs/getting-started.md in an empty folder, with the packed library and the page's own commands and files:
//   node -r ./test/support/register.cjs test/consumers/getting-started.ts <tarball>
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startUnsharedServer } from '../support/servers';
import { emptyFolder, tarballArgument } from './install';

const PAGE = readFileSync(join(__dirname, '..', '..', 'docs', 'getting-started.md'), 'utf8');
const INSTALL_LIBRARY = 'npm install locked-transactional\n';
const NPM_SETTINGS = { npm_config_audit: 'false', npm_config_fund: 'false', npm_config_prefer_offline: 'true' };

const folder = emptyFolder('getting-started');

async function shell(commands: string, settings: NodeJS.ProcessEnv) {
  const env = { ...process.env, ...NPM_SETTINGS, ...settings };
  const child = spawn('bash', ['-ec', commands], { cwd: folder, env, stdio: ['ignore', 'pipe', 'pipe'] });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (output += chunk));
  const [code] = await once(child, 'close');
  return { passed: code === 0, output };
}

function writeFiles() {
  for (const [, text, path] of PAGE.matchAll(/^```\w+\n(\/\/ (\S+)\n[^]*?)^```/gm))
    writeFileSync(join(folder, path), text);
}

function deleteTheLock() {
  const instruction = /Delete the line `(.+?)` from `(.+?)`/.exec(PAGE);
  assert.ok(instruction, 'The page no longer says which line to delete.');
  const [, line, path] = instruction;
  const text = readFileSync(join(folder, path), 'utf8');
  assert.ok(text.includes(line), `${path} has no line ${line}.`);
  writeFileSync(join(folder, path), text.replace(line, ''));
}

async function main() {
  const TARBALL = tarballArgument();
  // The page lets a reader who has a server skip the second block, which starts a container.
  const [install, , test, ...more] = Array.from(PAGE.matchAll(/^```sh\n([^]*?)^```/gm), ([, commands]) => commands);
  assert.deepEqual(more, [], 'The page has commands that this script does not run.');
  assert.ok(install.includes(INSTALL_LIBRARY), 'The page must install the library on a line of its own.');

  const installed = await shell(install.replace(INSTALL_LIBRARY, 'npm install "$TARBALL"\n'), { TARBALL });
  assert.ok(installed.passed, installed.output);
  writeFiles();

  const postgres = await startUnsharedServer('postgres');
  try {
    const locked = await shell(test, { POSTGRES_URL: postgres.url });
    assert.ok(locked.passed, locked.output);
    assert.match(locked.output, /\bpass 1\b/);
    console.log('ok: the test passes as the page has it');

    deleteTheLock();
    const unlocked = await shell(test, { POSTGRES_URL: postgres.url });
    const oversold = /Sold \d+ of 5 items/.exec(unlocked.output);
    assert.ok(!unlocked.passed && oversold, unlocked.output);
    console.log(`ok: the test fails without the lock: ${oversold[0]}`);
  } finally {
    await postgres.stop();
  }
}

void main();
