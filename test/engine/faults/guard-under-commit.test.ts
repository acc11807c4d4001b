import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { settlesWithin } from '../../../src/support/promises';
import { answerTo } from '../../support/faults/scene';
import type { Proxy } from '../../support/proxy';
import { describeRaces, increment, incrementIn, isBusyFor, newCounter, queued, throughProxy } from '../../support/race';
import type { Stack } from '../../support/stack';
import { BLOCKED_COMMIT } from '../invariant/support/blocked-commit';
import { onOwnConnection } from '../invariant/support/own-connection';

const TITLE = "the guard under a child's COMMIT that is on its way";
const SHORT = { timeoutMs: 700 };
const forEver = () => new Promise(() => {});

/** Resolves once the COMMIT of a child's sale is held in the proxy. */
async function startSale(stack: Stack, proxy: Proxy, key: string) {
  const held = proxy.once('up', /COMMIT\b/, 'hold');
  const answer = answerTo(withTransaction({ propagation: 'REQUIRES_NEW' }, () => increment(stack, key)));
  await held;
  return { answer };
}

type Parent = (key: string, sell: () => Promise<void>, stack: Stack, proxy: Proxy) => Promise<unknown>;

const PARENTS: Record<string, [answer: string, Parent]> = {
  'a ROLLBACK that takes too long': [
    'TransactionTimeoutError',
    (key, sell, _, proxy) =>
      withLockedTransaction({ key, ...SHORT }, async () => {
        await sell();
        void proxy.once('up', /ROLLBACK/, 'hold-answer');
        await forEver();
      }),
  ],
  'a COMMIT that takes too long': [
    'CommitUnknownError',
    (key, sell, _, proxy) =>
      withLockedTransaction({ key, ...SHORT }, () =>
        sell().then(() => void proxy.once('up', /COMMIT\b/, 'hold-answer')),
      ),
  ],
  'a batch member that times out in a statement': [
    'TransactionTimeoutError',
    async (key, sell, { query, options }) => {
      const { slow } = BLOCKED_COMMIT[options.dialect as keyof typeof BLOCKED_COMMIT];
      const [first] = await queued(key, [() => sell().then(() => query(slow)), async () => []], SHORT);
      return first;
    },
  ],
};

describeRaces(TITLE, { dialects: ['postgres', 'mariadb'], redis: false }, (stack, peer) => {
  for (const [kind, [expected, parent]] of Object.entries(PARENTS)) {
    it(`outlasts ${kind}`, () =>
      throughProxy(stack, async (proxied, proxy) => {
        const key = await newCounter(proxied);
        let sale!: { answer: Promise<string> };
        const sell = async () => void (sale = await startSale(proxied, proxy, key));
        const answer = await answerTo(parent(key, sell, proxied, proxy));
        const rival = incrementIn(peer, key);
        // Time enough for a rival that gets in to read the old row.
        await settlesWithin(rival, 500);
        proxy.restore();
        expect([answer, await sale.answer, await rival]).to.deep.equal([expected, 'done', 1]);
      }));
  }
});

describeRaces(TITLE, { dialects: ['postgres', 'mariadb'], orm: 'typeorm', redis: false }, (stack, peer) => {
  for (const ending of ['commitTransaction', 'rollbackTransaction'] as const) {
    it(`holds back ${ending}() on a runner that cannot keep it`, () =>
      throughProxy(stack, (proxied, proxy) =>
        onOwnConnection(proxied, async (runner) => {
          const key = await newCounter(proxied);
          await runner.startTransaction('READ COMMITTED');
          const sale = await withLockedTransaction({ key, transaction: runner }, () => startSale(proxied, proxy, key));
          const ended = runner[ending]();
          await settlesWithin(ended, 200);
          const busy = await isBusyFor(peer, key);
          proxy.restore();
          await ended;
          expect([busy, await sale.answer, await incrementIn(peer, key)]).to.deep.equal([true, 'done', 1]);
        }),
      ));
  }
});
