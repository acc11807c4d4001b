import { markdownTable, ratioOf, type Result, type Row } from './summary';

const OURS = 'locked-transactional';
const PEER = 'redis-semaphore';

type Figure = (row: (label: string) => Row) => number;

const ofBaseline =
  (label: string): Figure =>
  (row) =>
    row(label).ratio.median;
const against =
  (label: string, subject = OURS): Figure =>
  (row) =>
    ratioOf(row(subject).rounds, row(label).rounds).median;
const ofPeer = against(PEER);
const p99OfPeer: Figure = (row) => row(OURS).p99Ms / row(PEER).p99Ms;

const TARGETS: [load: string, what: string, figure: Figure, bound: '≥' | '≤', limit: number][] = [
  ['alone', `One caller, against ${PEER}`, ofPeer, '≥', 1.05],
  ['alone-delay', `One caller with 1 ms of delay, against ${PEER}`, ofPeer, '≥', 1.1],
  ['alone', 'One caller without Redis, against no lock', ofBaseline(`${OURS}, no Redis`), '≥', 0.97],
  ['spread', `10,000 keys, against ${PEER}`, ofPeer, '≥', 1],
  ['cold', `10,000 keys in new processes, against ${PEER}`, ofPeer, '≥', 0.95],
  ['hot', 'Hot key, against the serial limit', ofBaseline(OURS), '≥', 0.95],
  ['hot', 'Hot key, against an advisory lock', against('pg_advisory_xact_lock'), '≥', 1],
  ['hot', `Hot key, against ${PEER}`, ofPeer, '≥', 1.8],
  ['hot', `Hot key, p99 against ${PEER}`, p99OfPeer, '≤', 0.25],
  ['hot', 'Hot key, fair, against the serial limit', ofBaseline(`${OURS}, fair`), '≥', 0.75],
  ['hot', 'Hot key, batch, against the serial limit', ofBaseline(`${OURS}, batch`), '≥', 1.5],
  ['many', '300 hot keys, against no Redis', ofBaseline(OURS), '≥', 0.85],
  ['many', '300 hot keys, Redis commands a call', (row) => row(OURS).commandsPerCall, '≤', 10],
  ['plain', '@Transactional, against typeorm-transactional', ofBaseline('@Transactional'), '≥', 1],
];

export function targetTable(results: Result[]): string {
  const body = TARGETS.flatMap(([id, what, figure, bound, limit]) => {
    const rows = results.find(({ load }) => load.id === id)?.rows;
    if (!rows) return [];
    const measured = figure((wanted) => rows.find(({ label }) => label === wanted)!);
    const met = bound === '≥' ? measured >= limit : measured <= limit;
    return [[what, measured.toFixed(2), `${bound} ${limit.toFixed(2)}`, met ? 'yes' : 'no']];
  });
  return `### Targets\n\n${markdownTable(['Figure', 'Measured', 'Target', 'Met'], body)}\n`;
}

const AGAINST_PEER: [load: string, what: string, figure: Figure][] = [
  ['hot', 'Sales/s on one hot key', ofPeer],
  ['hot', 'p99 on one hot key', p99OfPeer],
  ['spread', 'Sales/s on 10,000 keys', ofPeer],
  ['spread', 'The same with no engine', against(PEER, 'no engine')],
  ['alone', 'Sales/s with one caller', ofPeer],
  ['alone', 'The same with no engine', against(PEER, 'no engine')],
];

/** For the manual, which has the figures and not the targets. Needs every load. */
export function peerTable(results: Result[]): string {
  const body = AGAINST_PEER.map(([id, what, figure]) => {
    const { rows } = results.find(({ load }) => load.id === id)!;
    return [what, figure((wanted) => rows.find(({ label }) => label === wanted)!).toFixed(2)];
  });
  return `### Relative to ${PEER}\n\n${markdownTable(['Figure', 'Ratio'], body)}\n`;
}
