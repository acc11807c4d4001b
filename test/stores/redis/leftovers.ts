// Waits for a key, meets an outage, and prints what would keep the process alive. It never closes the configuration.
import { setTimeout as sleep } from 'node:timers/promises';
import { withLock } from 'locked-transactional';
import { openStack, uniqueKey } from '../../support/stack';
import { ask, openStore, type StoreSpec } from '../../support/topologies';

async function main(spec: StoreSpec) {
  const stack = await openStack({ orm: 'typeorm', dialect: 'sqljs' });
  const { clients } = openStore(stack.database, { ...spec, client: { disconnectTimeout: 0 } });
  const [key, server] = [uniqueKey(), { port: spec.ports[0] }];
  const attempt = (waitMs: number) => withLock({ key, waitMs }, () => 'ran').catch((error) => error.name);
  await clients[0].call('SET', `mutex:${key}`, 'another service', 'PX', 30_000);
  const errors = [await attempt(300)];
  await clients[0].call('CLIENT', 'PAUSE', 5000, 'WRITE');
  errors.push(await attempt(700));
  // Only the application's own connection is let go, so the store still believes in its outage.
  (clients[0] as { stream?: { unref(): void } }).stream!.unref();
  await sleep(50);
  await new Promise(setImmediate);
  const active = process.getActiveResourcesInfo().filter((name) => /Timeout|TCP/.test(name));
  await ask(server, 'CLIENT', 'UNPAUSE');
  console.log(JSON.stringify({ errors, active }));
}

void main(JSON.parse(process.argv[2]));
