// A child commits on another connection than the guard's, and the promise leaves out the instant between its last
// check and that COMMIT. A cut or delayed COMMIT stretches the instant, so readers wait for it here. They wait for
// nothing earlier: a key that is lost between a read and the child's last statement still loses an update.
import type { Stack } from '../support/stack';

/** The form with two numbers, which no guard uses. */
const call = (name: string, account: string) => `${name}(1, hashtext('${account}'))::text AS "${name} ${account}"`;

/** A child's last statement. */
export async function markChildCommit({ query }: Stack, accounts: string[]): Promise<void> {
  await query(`SELECT ${accounts.map((account) => call('pg_advisory_xact_lock', account))}`);
}

export async function awaitChildCommits({ query }: Stack, accounts: string[]): Promise<void> {
  const pass = (account: string) => [
    call('pg_advisory_lock_shared', account),
    call('pg_advisory_unlock_shared', account),
  ];
  await query(`SELECT ${accounts.flatMap(pass)}`);
}
