import { execFileSync } from 'node:child_process';
import { copyFileSync, mkdtempSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { buildRelease } from '../test/support/release';
import { OURS, type Load } from './loads';
import { formatRatio, markdownTable, ratioOf, type Result } from './summary';

const root = join(__dirname, '..');

/** Builds the source as the release is built, and beside it, so that only the code differs. */
function buildToday(release: string): string {
  const folder = mkdtempSync(join(dirname(release), 'today-'));
  process.once('exit', () => rmSync(folder, { recursive: true, force: true }));
  copyFileSync(join(root, 'package.json'), join(folder, 'package.json'));
  const compile = [require.resolve('typescript/bin/tsc'), '-p', root, '--outDir', join(folder, 'dist')];
  execFileSync(process.execPath, compile, { stdio: 'inherit' });
  return folder;
}

/** The loads with only our subjects, each of them twice: on the release, and then on today's build. */
export function pairUp(loads: Load[]): Load[] {
  const release = buildRelease();
  const builds = [release, buildToday(release)];
  return loads.map((load) => ({
    ...load,
    contenders: load.contenders
      .filter(({ subject }) => subject.includes(OURS))
      .flatMap((contender) => builds.map((build) => ({ ...contender, build }))),
  }));
}

/** For a load of `pairUp`. A ratio above 1 means that today's build is faster. */
export function comparisonTable({ load, rows }: Result): string {
  const head = ['Subject', 'Release, sales/s', 'Today, sales/s', 'Today/release (quartiles)', 'Lost'];
  const body = Array.from({ length: rows.length / 2 }, (_, pair) => {
    const [release, today] = rows.slice(2 * pair);
    const ratio = formatRatio(ratioOf(today.rounds, release.rounds));
    return [today.label, Math.round(release.perSecond), Math.round(today.perSecond), ratio, release.lost + today.lost];
  });
  return `### ${load.title}\n\n${markdownTable(head, body)}\n`;
}
