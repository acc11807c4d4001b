import { expect } from 'chai';
import type { PeerContext } from '../../support/peer';
import { usePeer } from '../../support/peer';
import { uniqueKey } from '../../support/stack';
import { describeRaces, newCounter } from '../../support/race';

async function buy({ withLockedTransaction, rows, pause }: PeerContext, stock: string, buyers: number) {
  await pause('start');
  const buyOne = async () => {
    const left = (await rows.read(stock))!;
    if (left > 0) await rows.update(stock, left - 1);
    return left;
  };
  return Promise.all(Array.from({ length: buyers }, () => withLockedTransaction(stock, buyOne)));
}

async function claim({ withLockedTransaction, rows, pause }: PeerContext, coupon: string) {
  await pause('start');
  const claimOnce = async () => {
    if ((await rows.read(coupon)) !== undefined) return false;
    await rows.insert(coupon, 1);
    return true;
  };
  return Promise.all(Array.from({ length: 10 }, () => withLockedTransaction(coupon, claimOnce)));
}

async function transfer({ withLockedTransaction, rows, pause }: PeerContext, from: string, to: string, sum: number) {
  await pause('start');
  const move = async () => {
    const [source, target] = [(await rows.read(from))!, (await rows.read(to))!];
    await rows.update(from, source - sum);
    await rows.update(to, target + sum);
  };
  await Promise.all(Array.from({ length: 20 }, () => withLockedTransaction([from, to], move)));
}

describeRaces('crowds in two processes', {}, (stack, first) => {
  const second = usePeer(stack);

  async function together<T>(...jobs: Promise<T>[]): Promise<T[]> {
    await Promise.all([first.reached('start'), second.reached('start')]);
    first.resume('start');
    second.resume('start');
    return Promise.all(jobs);
  }

  it('sells each of 100 items to one of 100 buyers', async () => {
    const stock = await newCounter(stack, 100);
    const seen = (await together(first.run(buy, stock, 50), second.run(buy, stock, 50))).flat();
    expect(seen.sort((a, b) => a - b)).to.deep.equal(Array.from({ length: 100 }, (_, index) => index + 1));
    expect(await stack.rows.read(stock)).to.equal(0);
  });

  it('lets a coupon be claimed once, though it has no row to lock', async () => {
    for (let round = 0; round < 3; round += 1) {
      const coupon = uniqueKey('coupon');
      const claims = (await together(first.run(claim, coupon), second.run(claim, coupon))).flat();
      expect(claims.filter(Boolean)).to.have.length(1);
    }
  });

  it('neither deadlocks nor loses money on transfers in opposite directions', async () => {
    const [alice, bob] = [await newCounter(stack, 1000), await newCounter(stack, 1000)];
    await together(first.run(transfer, alice, bob, 7), second.run(transfer, bob, alice, 3));
    expect([await stack.rows.read(alice), await stack.rows.read(bob)]).to.deep.equal([920, 1080]);
  });
});
