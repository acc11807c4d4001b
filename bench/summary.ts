import type { Contender, Load } from './loads';
import type { Slice } from './measure';

export interface Row {
  label: string;
  perSecond: number;
  /** Against the load's first contender in the same round: the quartiles over the rounds. */
  ratio: { low: number; median: number; high: number };
  p99Ms: number;
  commandsPerCall: number;
  shares: number[];
  lost: number;
  rounds: number[];
}

export interface Result {
  load: Load;
  rows: Row[];
}

function quantile(values: number[], share: number): number {
  const sorted = [...values].sort((a, b) => a - b);
  const position = (sorted.length - 1) * share;
  const below = sorted[Math.floor(position)];
  return below + (sorted[Math.ceil(position)] - below) * (position % 1);
}

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

export function ratioOf(rounds: number[], against: number[]): Row['ratio'] {
  const ratios = rounds.map((perSecond, round) => perSecond / against[round]);
  return { low: quantile(ratios, 0.25), median: quantile(ratios, 0.5), high: quantile(ratios, 0.75) };
}

export function summarize(load: Load, measured: Map<Contender, Slice[]>): Result {
  const roundsOf = (contender: Contender) => measured.get(contender)!.map(({ perSecond }) => perSecond);
  const rows = [...measured].map(([contender, slices]): Row => {
    const latencies = slices.flatMap((slice) => slice.latencies);
    const rounds = roundsOf(contender);
    const salesOf = (index: number) => sum(slices.map(({ salesByProcess }) => salesByProcess[index]));
    return {
      label: contender.label ?? contender.subject.replace(/^\w+: /, ''),
      perSecond: quantile(rounds, 0.5),
      ratio: ratioOf(rounds, roundsOf(load.contenders[0])),
      p99Ms: quantile(latencies, 0.99),
      commandsPerCall: sum(slices.map(({ redisCommands }) => redisCommands)) / latencies.length,
      shares: Array.from({ length: contender.processes }, (_, index) => salesOf(index) / latencies.length),
      lost: sum(slices.map(({ lost }) => lost)),
      rounds,
    };
  });
  return { load, rows };
}

export function markdownTable(head: string[], body: (string | number)[][]): string {
  const rows = [head, ...body].map((row) => row.map(String));
  const widths = head.map((_, column) => Math.max(3, ...rows.map((row) => row[column].length)));
  const line = (cells: string[]) => `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(' | ')} |`;
  return [rows[0], widths.map((width) => '-'.repeat(width)), ...rows.slice(1)].map(line).join('\n');
}

export function formatRatio({ low, median, high }: Row['ratio']): string {
  return `${median.toFixed(2)} (${low.toFixed(2)}–${high.toFixed(2)})`;
}

export function resultTable({ load, rows }: Result): string {
  const head = ['Subject', 'Sales/s', 'Ratio (quartiles)', 'p99 ms', 'Redis commands', 'Shares, %', 'Lost'];
  const body = rows.map(({ label, perSecond, ratio, p99Ms, commandsPerCall, shares, lost }) => [
    label,
    Math.round(perSecond),
    formatRatio(ratio),
    p99Ms.toFixed(p99Ms < 10 ? 1 : 0),
    commandsPerCall.toFixed(1),
    shares.map((share) => Math.round(share * 100)).join(' '),
    lost,
  ]);
  return `### ${load.title}\n\n${markdownTable(head, body)}\n`;
}
