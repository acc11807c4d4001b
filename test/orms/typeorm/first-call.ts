// Run as a process of its own, since no AsyncLocalStorage may have been used before.
import { configure, current } from 'locked-transactional';
import { typeormDatabase } from 'locked-transactional/typeorm';
import { DataSource } from 'typeorm';

async function main() {
  const dataSource = await new DataSource({ type: 'postgres', url: process.argv[2] }).initialize();
  const early = dataSource.createEntityManager();
  configure({ database: typeormDatabase(dataSource) });
  let resume!: () => void;
  const inTransaction = () => current()?.inTransaction ?? false;
  const resumed = new Promise<void>((resolve) => (resume = resolve));
  const bystander = (async () => (await resumed, inTransaction()))();
  const [inside, beside] = await early.transaction(async () => (resume(), [inTransaction(), await bystander]));
  console.log(JSON.stringify({ inside, beside }));
  await dataSource.destroy();
}

void main();
