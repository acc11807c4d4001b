// What the release asked of every adapter and store still holds on today's core.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { compileFunction } from 'node:vm';
import * as today from 'locked-transactional';
import type * as testing from 'locked-transactional/testing';
import { buildRelease } from '../support/release';
import { describeStack, targets, useStack } from '../support/stack';

/** The suite imports these files of its core, and nothing from them that the root entry lacks. */
const CORE = /^\.\.\/\.\.\/(call\/|configure$|errors$)/;
const loaded = new Map<string, object>();

/** Loads a file of the released suite, with today's root entry in place of its core. */
function loadOnTodaysCore(file: string): object {
  if (loaded.has(file)) return loaded.get(file)!;
  const load = (request: string) => {
    if (CORE.test(request)) return today;
    return request.startsWith('./')
      ? loadOnTodaysCore(join(dirname(file), `${request}.js`))
      : createRequire(file)(request);
  };
  const exports = {};
  loaded.set(file, exports);
  compileFunction(readFileSync(file, 'utf8'), ['exports', 'require'], { filename: file })(exports, load);
  return exports;
}

const suite = join(buildRelease(), 'dist', 'testing', 'conformance', 'suite.js');
const { conformanceSuite } = loadOnTodaysCore(suite) as typeof testing;

for (const target of targets) {
  describe(`the release's conformance suite: ${describeStack({ ...target, redis: true })}`, () => {
    const stack = useStack({ ...target, redis: true });
    conformanceSuite(it, () => stack);
  });
}
