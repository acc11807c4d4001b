import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';

const ROOT = join(__dirname, '..', '..');
const LEFT_BEHIND = ['node_modules', 'dist'];

export function tarballArgument(): string {
  const [, script, tarball] = process.argv;
  if (tarball && existsSync(tarball)) return resolve(tarball);
  throw new Error(`Give ${basename(script)} the path of the file that "npm pack" wrote.`);
}

export async function npm(cwd: string, args: string[], env: NodeJS.ProcessEnv = {}) {
  const [code] = await once(spawn('npm', args, { cwd, env: { ...process.env, ...env }, stdio: 'inherit' }), 'exit');
  if (code !== 0) throw new Error(`npm ${args.join(' ')} failed in ${cwd}.`);
}

/** Paths are from the repository's root to the folder. */
export function copyInto(folder: string, from: string, to = from) {
  cpSync(join(ROOT, from), join(folder, to), {
    recursive: true,
    filter: (path) => !LEFT_BEHIND.includes(basename(path)),
  });
}

/** Outside the repository. It goes when this process ends. */
export function emptyFolder(name: string): string {
  const folder = mkdtempSync(join(tmpdir(), `${name}-`));
  process.once('exit', () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/**
 * Copies a package out of the repository, whose node_modules would hide a missing dependency, and installs what its
 * lockfile says with the packed library.
 */
export async function installCopy(path: string, tarball: string): Promise<string> {
  const folder = emptyFolder(basename(path));
  copyInto(folder, path, '.');
  await npm(folder, ['pkg', 'set', `dependencies.locked-transactional=file:${tarball}`]);
  await npm(folder, ['install', '--ignore-scripts', '--no-audit', '--no-fund', '--prefer-offline']);
  return folder;
}
