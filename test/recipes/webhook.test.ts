import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { failureOf } from '../support/race';
import { loadRecipe } from './page';
import { untilWaiting, useTable } from './support';

describe('The recipe for a webhook', () => {
  const { Account, DepositWebhook } = loadRecipe<{
    Account: new () => { id: string; balance: number };
    DepositWebhook: new (accounts: object) => typeof webhook;
  }>('A webhook delivered twice');
  const table = useTable(Account);
  let webhook: { receive(event: object): Promise<void> };
  let event: { id: string; account: string; amount: number };

  before(() => void (webhook = new DepositWebhook(table.rows)));
  beforeEach(() => void (event = { id: randomUUID(), account: randomUUID(), amount: 10 }));

  const openAccount = () => table.rows.insert({ id: event.account, balance: 0 });
  const balance = async () => (await table.rows.findOneByOrFail({ id: event.account })).balance;

  async function deliverDuringTheFirst(second: object) {
    await openAccount();
    const barrier = table.stopNextUpdate();
    const deliveries = [webhook.receive(event)];
    await barrier.reached;
    deliveries.push(webhook.receive(second));
    await untilWaiting(table.handle, 1).finally(() => barrier.open());
    await Promise.all(deliveries);
  }

  it('applies an event once, whether it comes again during its first delivery or later', async () => {
    await deliverDuringTheFirst({ ...event, attempt: 2 });
    await webhook.receive({ ...event, attempt: 3 });
    expect(await balance()).to.equal(10);
  });

  it('applies both of two events for one account', async () => {
    await deliverDuringTheFirst({ ...event, id: randomUUID() });
    expect(await balance()).to.equal(20);
  });

  it('applies an event whose first delivery failed', async () => {
    expect((await failureOf(webhook.receive(event))).name).to.equal('EntityNotFoundError');
    await openAccount();
    await webhook.receive(event);
    expect(await balance()).to.equal(10);
  });
});
