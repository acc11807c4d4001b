import type { CallStep, Program, Step } from './program';

function block(open: string, steps: readonly Step[], close: string, comment = ''): string[] {
  const lines = steps.flatMap(print);
  if (lines.length <= 1 && !comment) return [`${open}{ ${lines.join('')} }${close}`];
  return [`${open}{${comment}`, ...lines.map((line) => `  ${line}`), `}${close}`];
}

function printCall({ id, api, keys, shared, options, audit, fallback, body }: CallStep): string[] {
  const settings = Object.entries(options).map(([name, value]) =>
    name === 'propagation' ? value : `${name}: ${value}`,
  );
  const head = [
    ...(keys.length > 0 ? [keys.map((key) => (shared?.includes(key) ? `shared(${key})` : key)).join('+')] : []),
    ...settings,
    '() => ',
  ].join(', ');
  return block(
    `await ${api}(${head}`,
    body,
    ')',
    ` // #${id}${audit ? ', an audit' : ''}${fallback ? ', a fallback' : ''}`,
  );
}

function print(step: Step): string[] {
  switch (step.do) {
    case 'call':
      return printCall(step);
    case 'read':
      return [`v${step.variable} = await ${step.outer ? 'outer.' : ''}read(${step.row})`];
    case 'write':
      return [`await ${step.outer ? 'outer.' : ''}write(${step.row}, next(v${step.variable}))`];
    case 'insert':
    case 'insertDuplicate':
      return [`await ${step.do}()`];
    case 'throw':
      return ['throw'];
    case 'sleep':
      return [`await sleep(${step.ms})`];
    case 'block':
      return [`blockEventLoop(${step.ms})`];
    case 'try':
      return [...block('try ', step.body, ''), ...block('catch ', step.handler, '')];
    case 'spawn':
      return block('unawaited ', step.body, '');
    case 'detach':
      return block('await detach(() => ', step.body, ')');
    case 'race':
      return block(`await at most ${step.ms} ms for `, step.body, '');
    case 'all':
      return [...block('await both ', step.body, ''), ...block('and ', step.other, '')];
    case 'hook':
      return block(`${step.hook}(() => `, step.body, ')');
  }
}

export function printProgram({
  dialect,
  isolation,
  store,
  exclusiveStore,
  poolSize,
  latencyMs,
  extras,
  headStarts,
  results,
  driverTimeoutMs,
  tasks,
  faults,
}: Program): string {
  return [
    `${dialect}, ${isolation}, ${store ? 'a' : 'no'} lock store, pools of ${poolSize}, latency about ${latencyMs} ms`,
    ...(store && exclusiveStore ? ['with exclusive leases only'] : []),
    ...(headStarts ? ['with BEGIN ahead of the lease'] : []),
    ...(driverTimeoutMs ? [`with a driver that gives up after ${driverTimeoutMs} ms`] : []),
    ...(extras ? ['with onBegin and lazy results'] : []),
    ...(results === 'expired' ? ['with an expired result for each idempotency key'] : []),
    ...tasks.flatMap(({ process, at, body }) => block(`p${process} at ${at} ms `, body, '')),
    ...faults.map(({ kind, ...rest }) => `fault: ${kind} ${JSON.stringify(rest).replaceAll('"', '')}`),
  ].join('\n');
}
