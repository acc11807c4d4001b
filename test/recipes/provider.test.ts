import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { current } from 'locked-transactional';
import { Barrier, failureOf, refuse, Refused } from '../support/race';
import { loadRecipe } from './page';
import { useTable } from './support';

type Outcome = 'paid' | 'declined';

/** Decides once for each key, as real providers do. */
class Provider {
  readonly outcomes = new Map<string, Outcome>();
  /** One for each request, to run between its decision and its answer. */
  readonly beforeAnswers: (() => unknown)[] = [];
  decision: Outcome = 'paid';

  readonly charge = async (_amount: number, { idempotencyKey }: { idempotencyKey: string }) => {
    expect(current(), 'the call around the charge').to.equal(undefined);
    if (!this.outcomes.has(idempotencyKey)) this.outcomes.set(idempotencyKey, this.decision);
    await this.beforeAnswers.shift()?.();
    return this.outcomes.get(idempotencyKey);
  };
}

describe('The recipe for a slow payment provider', () => {
  const { Invoice, Checkout } = loadRecipe<{
    Invoice: new () => { id: string; amount: number; status: string };
    Checkout: new (invoices: object, charge: Provider['charge']) => typeof checkout;
  }>('A slow payment provider');
  const table = useTable(Invoice);
  let checkout: { pay(id: string): Promise<string>; cancel(id: string): Promise<void> };
  let provider: Provider;
  let id: string;

  beforeEach(async () => {
    [provider, id] = [new Provider(), randomUUID()];
    checkout = new Checkout(table.rows, provider.charge);
    await table.rows.insert({ id, amount: 10 });
  });

  const status = async () => (await table.rows.findOneByOrFail({ id })).status;
  const outcomes = () => [...provider.outcomes.values()];

  /** Resolves once the provider has decided, with a function that lets it answer. */
  async function paySlowly() {
    const barrier = new Barrier();
    provider.beforeAnswers.push(barrier.pass);
    const call = checkout.pay(id);
    await Promise.race([barrier.reached, call]);
    return () => (barrier.open(), call);
  }

  it('holds no key while the provider works, and refuses to cancel then', async () => {
    const answer = await paySlowly();
    expect(await table.handle.inspect(`invoice:${id}`)).to.deep.equal([]);
    expect((await failureOf(checkout.cancel(id))).message).to.equal('The invoice is paying.');
    expect([await answer(), await status()]).to.deep.equal(['paid', 'paid']);
  });

  it('charges once for repeats during the charge and after it', async () => {
    const answer = await paySlowly();
    expect([await checkout.pay(id), await answer(), await checkout.pay(id)]).to.deep.equal(['paid', 'paid', 'paid']);
    expect(outcomes()).to.deep.equal(['paid']);
  });

  it('finishes a payment whose answer was lost, without a second charge', async () => {
    provider.beforeAnswers.push(refuse);
    expect(await failureOf(checkout.pay(id))).to.be.instanceOf(Refused);
    expect(await status()).to.equal('paying');
    expect([await checkout.pay(id), await status(), outcomes()]).to.deep.equal(['paid', 'paid', ['paid']]);
  });

  it('makes a new attempt after a decline, which a late answer to the old one leaves alone', async () => {
    provider.decision = 'declined';
    const answerOld = await paySlowly();
    expect([await checkout.pay(id), await status()]).to.deep.equal(['declined', 'open']);
    provider.decision = 'paid';
    const answerNew = await paySlowly();
    expect([await answerOld(), await status()]).to.deep.equal(['declined', 'paying']);
    expect([await answerNew(), await status(), outcomes()]).to.deep.equal(['paid', 'paid', ['declined', 'paid']]);
  });

  it('does not charge a cancelled invoice', async () => {
    await checkout.cancel(id);
    expect([await checkout.pay(id), outcomes()]).to.deep.equal(['cancelled', []]);
  });
});
