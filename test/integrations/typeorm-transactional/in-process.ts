import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

/**
 * Calls an export of a file in this folder in a fresh process. The original package patches prototypes, and both
 * packages keep their first storage driver for good.
 */
export async function inProcess<Result>(file: string, name: string, ...args: unknown[]): Promise<Result> {
  const main = `
    const [file, name, args] = process.argv.slice(1);
    Promise.resolve(require(file)[name](...JSON.parse(args))).then((result) => console.log(JSON.stringify(result)));`;
  const preload = ['-r', require.resolve('../../support/register.cjs')];
  const { stdout } = await promisify(execFile)(
    process.execPath,
    [...preload, '-e', main, require.resolve(file), name, JSON.stringify(args)],
    { timeout: 55_000 },
  );
  return JSON.parse(stdout);
}
