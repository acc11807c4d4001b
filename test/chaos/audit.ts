import { ACCOUNTS, CALL_LIMIT_MS, OPENING_BALANCE, type Transfer } from './bank';
import type { Entry } from './journal';

function complain(what: string, items: { id: string }[]): string[] {
  return items.length > 0 ? [`${items.length} ${what}, such as ${JSON.stringify(items[0])}.`] : [];
}

/** Lost updates: balances that are not what the stored history adds up to. */
export function auditMoney(balances: Map<string, number>, history: Transfer[]): string[] {
  const due = new Map(ACCOUNTS.map((account) => [account, OPENING_BALANCE]));
  for (const { payer, payee, amount } of history) {
    due.set(payer, due.get(payer)! - amount).set(payee, due.get(payee)! + amount);
  }
  const total = [...balances.values()].reduce((sum, balance) => sum + balance, 0);
  const opening = OPENING_BALANCE * ACCOUNTS.length;
  const wrong = ACCOUNTS.filter((account) => balances.get(account) !== due.get(account));
  return [
    ...(total === opening ? [] : [`The bank opened with ${opening} and has ${total}.`]),
    ...wrong.map((account) => `${account} has ${balances.get(account)}, and its history says ${due.get(account)}.`),
  ];
}

/** Answers that differ from what was stored, came late, or never came. */
export function auditAnswers(calls: (Entry & { killed: boolean })[], history: Transfer[]): string[] {
  const stored = new Set(history.map(({ id }) => id));
  const made = new Set(calls.map(({ id }) => id));
  const done = calls.filter(({ answer }) => answer === 'done');
  const notDone = calls.filter(({ answer }) => answer && answer !== 'done');
  const failed = notDone.filter(({ answer }) => answer !== 'CommitUnknownError');
  const wrongHooks = [...done.filter(({ hooks }) => hooks !== 1), ...notDone.filter(({ hooks }) => hooks !== 0)];
  const checks: Record<string, { id: string }[]> = {
    'calls were told "done" and are not stored': done.filter(({ id }) => !stored.has(id)),
    'calls were told "failed" and are stored': failed.filter(({ id }) => stored.has(id)),
    'transfers are stored that nobody made': history.filter(({ id }) => !made.has(id)),
    'calls ran the wrong number of afterCommit hooks': wrongHooks,
    'calls were never answered': calls.filter(({ answer, killed }) => !answer && !killed),
    [`calls took longer than ${CALL_LIMIT_MS} ms`]: calls.filter(({ tookMs = 0 }) => tookMs > CALL_LIMIT_MS),
  };
  return Object.entries(checks).flatMap(([what, items]) => complain(what, items));
}

/** Audit rows that differ from what their calls were told. */
export function auditAttempts(calls: Entry[], attempts: { id: string }[]): string[] {
  const stored = new Set(attempts.map(({ id }) => id));
  const done = calls.filter(({ audit }) => audit === 'done');
  const failed = calls.filter(({ audit }) => audit && audit !== 'done' && audit !== 'CommitUnknownError');
  return [
    ...complain(
      'audit rows were told "done" and are not stored',
      done.filter(({ id }) => !stored.has(id)),
    ),
    ...complain(
      'audit rows were told "failed" and are stored',
      failed.filter(({ id }) => stored.has(id)),
    ),
  ];
}

/** So many calls of one style do not all fail by chance. */
const ENOUGH_CALLS = 30;

/** Styles that are always refused, which loses no money and would otherwise pass. */
export function auditStyles(calls: Entry[]): string[] {
  const styles = [...new Set(calls.flatMap(({ style }) => style ?? []))];
  return styles.flatMap((style) => {
    const own = calls.filter((call) => call.style === style);
    const works = own.some(({ answer, audit = 'done' }) => answer === 'done' && audit === 'done');
    return works || own.length < ENOUGH_CALLS ? [] : complain('calls of one style were made and none was done', own);
  });
}
