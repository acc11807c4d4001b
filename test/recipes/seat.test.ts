import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { loadRecipe } from './page';
import { untilWaiting, useTable } from './support';

type Seat = { id: string; holder: string | null; heldUntil: Date | null; sold: boolean };
type Request = () => Promise<boolean>;

describe('The recipe for a held seat', () => {
  type Exports = { Seat: new () => Seat; BoxOffice: new (seats: object) => typeof office };
  const { Seat, BoxOffice } = loadRecipe<Exports>('A seat held across two requests');
  const table = useTable(Seat);
  let office: Record<'hold' | 'buy', (id: string, user: string) => Promise<boolean>>;
  let id: string;

  before(() => void (office = new BoxOffice(table.rows)));
  beforeEach(() => table.rows.insert({ id: (id = randomUUID()) }));

  const hold = (user: string) => () => office.hold(id, user);
  const buy = (user: string) => () => office.buy(id, user);
  const seat = () => table.rows.findOneByOrFail({ id });
  const setEnd = (inMs: number) => table.rows.update({ id }, { heldUntil: new Date(Date.now() + inMs) });

  /** The second arrives between the read and the write of the first. */
  async function overlap(first: Request, second: Request) {
    const barrier = table.stopNextUpdate();
    const replies = [first()];
    await barrier.reached;
    replies.push(second());
    await untilWaiting(table.handle, 1).finally(() => barrier.open());
    return Promise.all(replies);
  }

  it('holds a seat for one of two users, and sells it to that one alone', async () => {
    expect(await overlap(hold('first'), hold('second'))).to.deep.equal([true, false]);
    expect(await table.handle.inspect(`seat:${id}`)).to.deep.equal([]);
    expect([await buy('second')(), await buy('first')()]).to.deep.equal([false, true]);
    expect(await seat()).to.include({ holder: 'first', sold: true });
  });

  it('answers a repeat of either request alike, and does not extend the hold', async () => {
    await hold('first')();
    await setEnd(300_000);
    const held = await seat();
    expect([await hold('first')(), await buy('first')(), await buy('first')()]).to.deep.equal([true, true, true]);
    expect(await seat()).to.deep.equal({ ...held, sold: true });
  });

  it('refuses the buyer whose expired hold another user is taking', async () => {
    await hold('first')();
    await setEnd(-1000);
    expect(await overlap(hold('second'), buy('first'))).to.deep.equal([true, false]);
    expect(await seat()).to.include({ holder: 'second', sold: false });
  });

  it('refuses a new hold while the user of an expired one is buying', async () => {
    await hold('first')();
    await setEnd(-1000);
    expect(await overlap(buy('first'), hold('second'))).to.deep.equal([true, false]);
    expect(await seat()).to.include({ holder: 'first', sold: true });
  });
});
