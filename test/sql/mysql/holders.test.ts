import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'chai';
import { current, withLockedTransaction } from 'locked-transactional';
import { usePeer } from '../../support/peer';
import { startProxy, type Proxy } from '../../support/proxy';
import { databaseUrl, describeStack, uniqueKey, useStack, type StackOptions } from '../../support/stack';
import { failureOf, lockName, mysqlTargets, read, until, useOutsider } from './support';

for (const target of mysqlTargets) {
  describe(`holders in two processes: ${describeStack(target)}`, () => {
    const stack = useStack(target);
    const peer = usePeer(stack);
    const outsider = useOutsider(stack);
    let key: string;
    beforeEach(() => stack.rows.insert((key = uniqueKey()), 1));

    const buy = () =>
      withLockedTransaction({ key, waitMs: 20_000 }, async () => {
        const left = (await stack.rows.read(key))!;
        if (left > 0) await stack.rows.update(key, left - 1);
        return left > 0;
      });

    it('control: a named lock that is released before COMMIT sells the last item twice', async () => {
      const first = peer.run(
        ({ transaction, query, rows, pause }, key, name) =>
          transaction(async () => {
            await query(`SELECT GET_LOCK('${name}', 0) AS held`);
            const left = (await rows.read(key))!;
            await rows.update(key, left - 1);
            await query(`SELECT RELEASE_LOCK('${name}') AS released`);
            await pause('uncommitted');
            return left > 0;
          }),
        key,
        lockName(outsider.database, key),
      );
      await peer.reached('uncommitted');
      const second = buy();
      await until(() => outsider.holder(key));
      await outsider.sees(await outsider.holder(key), 'UPDATE%');
      peer.resume('uncommitted');
      expect(await Promise.all([first, second])).to.deep.equal([true, true]);
    });

    it('cure: a guard that lasts until the outer COMMIT sells it once', async () => {
      const first = peer.run(
        ({ transaction, withLockedTransaction, rows, pause }, key) =>
          transaction(async () => {
            const left = await withLockedTransaction(key, async () => {
              const left = (await rows.read(key))!;
              await rows.update(key, left - 1);
              return left;
            });
            await pause('uncommitted');
            return left > 0;
          }),
        key,
      );
      await peer.reached('uncommitted');
      const second = buy();
      await until(() => outsider.value("SELECT 1 FROM information_schema.processlist WHERE state = 'User lock'"));
      peer.resume('uncommitted');
      expect(await Promise.all([first, second])).to.deep.equal([true, false]);
    });

    it('evicts a frozen holder, which stores nothing', async () => {
      const frozen = peer.run(
        ({ withLockedTransaction, rows, pause }, key) =>
          withLockedTransaction({ key, leaseMs: 1000 }, () => rows.update(key, 99).then(() => pause('written'))),
        key,
      );
      const failure = failureOf(frozen);
      await peer.reached('written');
      peer.signal('SIGSTOP');
      const sold = await buy().finally(() => peer.signal('SIGCONT'));
      peer.resume('written');
      expect([sold, (await failure).name, await stack.rows.read(key)]).to.deep.equal([true, 'LockLostError', 0]);
    });

    it('spares a holder that is slow for several leases', async () => {
      await withLockedTransaction({ key, leaseMs: 1000 }, () => stack.rows.update(key, 5).then(() => sleep(2500)));
      expect(await stack.rows.read(key)).to.equal(5);
    });

    it('fails a holder whose session is killed', async () => {
      const call = withLockedTransaction(key, async () => {
        await stack.rows.update(key, 5);
        const { signal } = current()!;
        await outsider.value(`KILL ${await read(stack, 'CONNECTION_ID()')}`);
        await until(
          async () =>
            signal.aborted ||
            (await stack.rows.read(key).then(
              () => false,
              () => true,
            )),
        );
      });
      expect([(await failureOf(call)).name, await buy()]).to.deep.equal(['LockLostError', true]);
    });
  });

  describe(`a broken network: ${describeStack(target)}`, () => {
    const options: StackOptions = { ...target, poolSize: 2 };
    let proxy: Proxy;
    before(async function () {
      this.timeout(600_000);
      proxy = await startProxy(await databaseUrl(target.dialect));
      options.url = proxy.url;
    });
    const stack = useStack(options);
    const outsider = useOutsider(stack);
    after(() => proxy?.close());

    const write = (key: string) => withLockedTransaction(key, () => stack.rows.insert(key, 1).then(() => 'done'));
    const freed = (key: string) => until(async () => (await outsider.holder(key)) === null);

    for (const action of ['cut-before', 'drop'] as const) {
      it(`reports a stored call as done and frees its guard when the release is lost (${action})`, async () => {
        const key = uniqueKey();
        void proxy.once('up', /RELEASE_LOCK/, action);
        expect(await write(key)).to.equal('done');
        proxy.restore();
        await freed(key);
        expect(await stack.rows.read(key)).to.equal(1);
      });
    }

    it('frees a guard whose grant is lost', async () => {
      const key = uniqueKey();
      void proxy.once('up', /GET_LOCK/, 'cut-after');
      await failureOf(write(key));
      await freed(key);
      expect(await write(key)).to.equal('done');
    });

    it('says that the outcome is unknown when the answer to COMMIT is lost', async () => {
      const key = uniqueKey();
      void proxy.once('up', /COMMIT/, 'cut-after');
      expect(await failureOf(write(key))).to.include({ name: 'CommitUnknownError' });
      await freed(key);
    });
  });
}
