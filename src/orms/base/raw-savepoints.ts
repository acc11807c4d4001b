import type { Mark, TransactionLink } from '../../contracts/connection';
import { savepointCommandsIn, type SavepointCommand } from '../../sql/statement-text';

/** Oldest first. As on PostgreSQL, a savepoint hides an older one of its name until it has gone. */
type Stack = { readonly name: string; readonly mark: Mark }[];

const stacks = new WeakMap<TransactionLink, Stack>();

/** Tells the transaction of the savepoints that the user sets with SQL, so that it knows what a rollback undoes. */
export function followSavepoints<T>(link: TransactionLink, sql: string, send: () => Promise<T>): Promise<T> {
  const commands = link.state === 'open' ? savepointCommandsIn(sql) : [];
  if (commands.length === 0) return send();
  const stack = stacks.get(link) ?? [];
  stacks.set(link, stack);
  const marks = commands.map(({ command }) => (command === 'savepoint' ? link.mark() : undefined));
  const apply = (): void => commands.forEach((each, index) => follow(stack, each, marks[index]));
  return send().then(
    (result) => (apply(), result),
    (error: unknown) => {
      // Of several statements, those before the failure have run.
      if (/;\s*\S/.test(sql)) apply();
      else marks[0]?.release?.();
      throw error;
    },
  );
}

/** For those that were set before the library took charge of the transaction. All its work is inside them. */
export function inheritSavepoints(link: TransactionLink, names: ReadonlySet<string>): void {
  if (names.size === 0) return;
  stacks.set(
    link,
    Array.from(names, (name) => ({ name, mark: link.mark(true) })),
  );
}

function follow(stack: Stack, { command, name }: SavepointCommand, mark: Mark | undefined): void {
  if (mark) return void stack.push({ name, mark });
  const at = stack.findLastIndex((each) => each.name === name && !each.mark.hasGone?.());
  if (at < 0) return;
  for (const each of stack.splice(command === 'release' ? at : at + 1)) each.mark.release?.();
  stack[at]?.mark.rewind?.();
}
