import type { Contender } from './loads';
import { SUBJECTS, type Sell, type Subject, type Urls } from './subjects';

export type Order = Pick<Contender, 'callers' | 'products' | 'globalKey'> & {
  ms: number;
  /** Ends the turn early. */
  sales?: number;
  /** Which of its team the process is. */
  position?: number;
};

/** Every caller sells back to back until the time is up, and finishes the sale that it is in. */
async function runSlice(
  sell: Sell,
  { callers, products, globalKey, ms, sales = Infinity, position = 0 }: Order,
): Promise<number[]> {
  const latencies: number[] = [];
  const end = performance.now() + ms;
  const caller = async (_: unknown, index: number) => {
    for (let now = performance.now(); now < end && sales-- > 0;) {
      const sku =
        1 + (typeof products === 'number' ? Math.floor(Math.random() * products) : position * callers + index);
      await sell(globalKey ? 'stock' : `stock:${sku}`, sku);
      const startedAt = now;
      now = performance.now();
      latencies.push(now - startedAt);
    }
  };
  await Promise.all(Array.from({ length: callers }, caller));
  return latencies;
}

async function main() {
  const { subject, urls }: { subject: Subject; urls: Urls } = JSON.parse(process.argv[2]);
  const sell = await SUBJECTS[subject](urls);
  process.on('message', async (order: Order) => process.send!(await runSlice(sell, order)));
  process.on('disconnect', () => process.exit());
  process.send!('ready');
}

void main();
