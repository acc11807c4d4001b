import type { Mark, TransactionLink } from '../../contracts/database';
import { savepointCommandIn } from '../../sql/statement-text';

/** Each statement is compared with every mark, and a loop may set savepoints that it never releases. */
const MAX_MARKS = 32;

const marksOf = new WeakMap<TransactionLink, Map<string, Mark>>();

/** Tells the transaction of the savepoints that the user sets with SQL, so that it knows what a rollback undoes. */
export function followSavepoints<T>(link: TransactionLink, sql: string, send: () => Promise<T>): Promise<T> {
  const found = link.state === 'open' ? savepointCommandIn(sql) : undefined;
  if (!found) return send();
  const { command, name } = found;
  const marks = marksOf.get(link) ?? new Map<string, Mark>();
  marksOf.set(link, marks);
  const forget = (names: readonly string[]): void => {
    for (const each of names) marks.get(each)?.release?.();
    for (const each of names) marks.delete(each);
  };
  if (command === 'savepoint') {
    forget([name, ...[...marks.keys()].slice(0, 1 - MAX_MARKS)]);
    marks.set(name, link.mark());
    return send();
  }
  return send().then((result) => {
    const names = [...marks.keys()];
    const at = names.indexOf(name);
    if (at >= 0) forget(names.slice(command === 'release' ? at : at + 1));
    marks.get(name)?.rewind?.();
    return result;
  });
}
