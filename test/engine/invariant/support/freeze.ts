import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Scene } from './scene';

/** Blocks the event loop while the path exists. Unlike after SIGSTOP, the next line runs before any timer or socket. */
export function freezeWhile(path: string): void {
  const cell = new Int32Array(new SharedArrayBuffer(4));
  while (require('node:fs').existsSync(path)) Atomics.wait(cell, 0, 0, 5);
}

/** What a job of the other process needs to freeze itself, and the function that lets it go on. */
export function prepareFreeze(scene: Scene) {
  const path = mkdtempSync(join(tmpdir(), 'locked-transactional-freeze-'));
  const thaw = () => rmSync(path, { recursive: true, force: true });
  scene.afterTest(thaw);
  return { freezer: { module: __filename, path }, thaw };
}
