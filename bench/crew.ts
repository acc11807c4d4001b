import type { ChildProcess } from 'node:child_process';
import { answerOf, startChild } from './child';
import type { Contender } from './loads';
import { PRODUCTS } from './shop';
import type { Urls } from './subjects';
import type { Order } from './worker';

const WARM_UP_LIMIT_MS = 20_000;

/** The latencies of each worker's sales. */
export function sell(workers: ChildProcess[], order: Order): Promise<number[][]> {
  return Promise.all(
    workers.map((worker, position) => (worker.send({ ...order, position }), answerOf<number[]>(worker))),
  );
}

const nameOf = ({ subject, build = 'source' }: Contender) => `${subject} from ${build}`;

/** The processes of a run. Warming one takes seconds, so each serves its subject in every load. */
export class Crew {
  private readonly children: ChildProcess[] = [];
  private readonly teams = new Map<string, ChildProcess[]>();

  constructor(private readonly warmUpSales: number) {}

  async team(contender: Contender, urls: Urls): Promise<ChildProcess[]> {
    const { subject, processes: size, build } = contender;
    const name = `${nameOf(contender)} at ${urls.postgres}`;
    const team = this.teams.get(name) ?? [];
    this.teams.set(name, team);
    const recruits = Array.from({ length: Math.max(0, size - team.length) }, () =>
      this.start('./worker', { subject, urls }, build),
    );
    await Promise.all(recruits.map((worker) => answerOf(worker).then(() => this.warmUp(worker))));
    team.push(...recruits);
    return team.slice(0, size);
  }

  /** Processes that have made no sale. They end when they are disconnected. */
  async coldTeam({ subject, processes, build }: Contender, urls: Urls): Promise<ChildProcess[]> {
    const team = Array.from({ length: processes }, () => this.start('./worker', { subject, urls }, build));
    await Promise.all(team.map(answerOf));
    return team;
  }

  delayed(urls: Urls, delayMs: number): Promise<Urls> {
    return answerOf(this.start('./delay-proxy', { urls, delayMs }));
  }

  /** Their connections would use up the server's. */
  dismissAllBut(contenders: Contender[]): void {
    for (const [name, team] of this.teams) {
      if (contenders.some((contender) => name.startsWith(`${nameOf(contender)} at `))) continue;
      for (const worker of team) worker.kill();
      this.teams.delete(name);
    }
  }

  dismiss(): void {
    for (const child of this.children) child.kill();
  }

  private start(file: string, argument: unknown, build?: string): ChildProcess {
    this.children.push(startChild(file, argument, build));
    return this.children.at(-1)!;
  }

  /** Until the compiler is done with it. Few products make callers meet, and many let them run side by side. */
  private async warmUp(worker: ChildProcess): Promise<void> {
    const end = performance.now() + WARM_UP_LIMIT_MS;
    for (let sales = 0, slice = 0; sales < this.warmUpSales && performance.now() < end; slice += 1) {
      sales += (await sell([worker], { callers: 6, products: slice % 2 ? 3 : PRODUCTS, ms: 300 }))[0].length;
    }
  }
}
