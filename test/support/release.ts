import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';

/** The first release, which is format version 1. */
export const RELEASED_COMMIT = '6242ede';

const root = join(__dirname, '..', '..');
const cache = join(root, 'node_modules', '.cache');

/** Builds the released commit, once, and returns its folder. It shares this checkout's dependencies. */
export function buildRelease(): string {
  const folder = join(cache, `release-${RELEASED_COMMIT}`);
  if (existsSync(folder)) return folder;
  mkdirSync(cache, { recursive: true });
  const scratch = mkdtempSync(`${folder}-`);
  const archive = execFileSync('git', ['archive', RELEASED_COMMIT, 'src', 'package.json', 'tsconfig.json'], {
    cwd: root,
    maxBuffer: 2 ** 26,
  });
  execFileSync('tar', ['-x', '-C', scratch], { input: archive });
  execFileSync(process.execPath, [require.resolve('typescript/bin/tsc'), '-p', scratch], { stdio: 'inherit' });
  // Another process may have finished first.
  if (existsSync(folder)) rmSync(scratch, { recursive: true });
  else renameSync(scratch, folder);
  return folder;
}

/** An entry of the released build, such as `locked-transactional/redis`. */
export function requireReleased(entry: string) {
  const folder = buildRelease();
  const load = createRequire(join(folder, 'package.json'));
  return load(load('./package.json').exports[entry.replace('locked-transactional', '.')].default);
}
