import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';

export const USAGE =
  'npm run chaos -- [--seconds 60] [--seed N] [--orm typeorm|prisma|pg|drizzle|kysely] [--no-guard] [--batch] [--payments [--no-keys]]';

const ORMS = ['typeorm', 'prisma', 'pg', 'drizzle', 'kysely'];

export type Options = ReturnType<typeof parseOptions>;

function wholeNumber(name: string, text: string, least: number): number {
  if (/^\d{1,15}$/.test(text) && Number(text) >= least) return Number(text);
  throw new Error(`--${name} must be a whole number from ${least} up, not "${text}".`);
}

export function parseOptions(args: string[]) {
  const { values } = parseArgs({
    args,
    options: {
      seconds: { type: 'string', default: '60' },
      seed: { type: 'string', default: `${randomInt(1_000_000)}` },
      orm: { type: 'string', default: 'typeorm' },
      'no-guard': { type: 'boolean', default: false },
      payments: { type: 'boolean', default: false },
      'no-keys': { type: 'boolean', default: false },
      batch: { type: 'boolean', default: false },
    },
  });
  const { orm, batch, payments } = values;
  if (!ORMS.includes(orm)) throw new Error(`--orm must be one of ${ORMS.join(', ')}, not "${orm}".`);
  const seconds = wholeNumber('seconds', values.seconds, 1);
  const seed = wholeNumber('seed', values.seed, 0);
  return { seconds, seed, orm, batch, payments, guard: !values['no-guard'], keys: !values['no-keys'] };
}
