import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { Barrier, failureOf, refuse } from '../support/race';
import { useStack } from '../support/stack';
import { loadRecipe } from './page';
import { useTable } from './support';

describe('The recipe for an audit row', () => {
  const { Failure, AuditedOrders } = loadRecipe<{
    Failure: new () => { orderId: string; reason: string };
    AuditedOrders: new (failures: object) => { change(orderId: string, work: () => unknown): Promise<void> };
  }>('An audit row after a rollback');
  const table = useTable(Failure);
  let orderId: string;
  beforeEach(() => void (orderId = randomUUID()));

  const change = (work: () => unknown) => new AuditedOrders(table.rows).change(orderId, work);
  const reasons = async () => (await table.rows.findBy({ orderId })).map(({ reason }) => reason);

  it('stores a row after an error, and none after a commit', async () => {
    await change(() => {});
    const error = await failureOf(change(refuse));
    expect(await reasons()).to.deep.equal([String(error)]);
  });

  it('stores a row after a timeout', async () => {
    const barrier = new Barrier();
    const error = await failureOf(change(barrier.pass)).finally(() => barrier.open());
    expect([error.name, await reasons()]).to.deep.equal(['TransactionTimeoutError', [String(error)]]);
  });
});

describe('The recipe for a statement that may fail', () => {
  const stack = useStack<{ prisma: object }>({ orm: 'prisma', dialect: 'postgres' });

  it('creates a missing row, and resets one that exists', async () => {
    type Exports = { createOrReset(id: string): Promise<void> };
    const { createOrReset } = loadRecipe<Exports>('A statement that may fail', { prisma: stack.prisma });
    const [missing, existing] = [randomUUID(), randomUUID()];
    await stack.rows.insert(existing, 5);
    for (const id of [missing, existing]) {
      await createOrReset(id);
      expect(await stack.rows.read(id)).to.equal(0);
    }
  });
});
