import { setTimeout as sleep } from 'node:timers/promises';
import { openStack, type StackOptions } from '../support/stack';
import { openJournal } from './journal';
import { Random } from './random';
import { transfer } from './transfers';

export interface WorkerOptions {
  name: string;
  seed: number;
  journal: string;
  batch: boolean;
  stack: StackOptions;
}

const CALLERS = 8;
const FROZEN_AFTER_MS = 250;

let lastTick = performance.now();
let frozenMs = 0;

/** A clock that stands still while the process does. */
function awakeMs(): number {
  const now = performance.now();
  if (now - lastTick > FROZEN_AFTER_MS) frozenMs += now - lastTick;
  lastTick = now;
  return now - frozenMs;
}

async function main({ name, seed, journal, batch, stack: options }: WorkerOptions) {
  const note = openJournal(journal);
  const stack = await openStack(options);
  setInterval(() => (awakeMs(), stack.events.splice(0)), 50).unref();

  const caller = async (index: number) => {
    const random = new Random(`${seed}/${name}/${index}`);
    for (let serial = 0; process.connected; serial += 1) {
      const id = `${name}/${index}/${serial}`;
      const startedAt = awakeMs();
      let hooks = 0;
      note({ id });
      const { style, answer, audit } = await transfer(stack, random, id, batch, () => (hooks += 1));
      const times = { answeredAt: Date.now(), tookMs: Math.round(awakeMs() - startedAt) };
      note({ id, style, answer, hooks, ...times, audit: await audit });
      if (answer !== 'done' && answer !== 'Declined') await sleep(50);
    }
  };
  await Promise.all(Array.from({ length: CALLERS }, (_, index) => caller(index)));
  const left = stack.handle.locks();
  if (left.length > 0) throw new Error(`Locks are left: ${JSON.stringify(left)}`);
  await stack.close();
}

void main(JSON.parse(process.argv[2]));
