import { expect } from 'chai';
import { startPeer, type Peer, type PeerContext } from '../../support/peer';
import { startOwnServer, type OwnServer, type ServerKind } from '../../support/servers';
import { describeStack, openStack } from '../../support/stack';
import { expectNothingLeft, expectWholePool, serverTargets, until } from '../../support/faults/inspect';
import { localPeer, newCounter } from '../../support/faults/scene';

const WAIT_MS = 1500;

/** Four callers that each leave a row for every increment, until they are resumed. */
async function load({ withLockedTransaction, rows, pause }: PeerContext, key: string, name: string) {
  const calls: { id: string; answer: string; ms: number }[] = [];
  let serial = 0;
  let running = true;
  void pause(key).then(() => (running = false));
  const caller = async () => {
    while (running) {
      const id = `${key}:${name}:${serial++}`;
      const startedAt = performance.now();
      const answer = await withLockedTransaction(key, async () => {
        await rows.update(key, (await rows.read(key))! + 1);
        await rows.insert(id, 1);
        return 'done';
      }).catch((error: Error) => error.name);
      calls.push({ id, answer, ms: performance.now() - startedAt });
      if (answer !== 'done') await new Promise((resolve) => setTimeout(resolve, 20));
    }
  };
  await Promise.all([caller(), caller(), caller(), caller()]);
  return calls;
}

for (const target of serverTargets) {
  describe(`the database restarts under load: ${target.orm} on ${target.dialect}`, function () {
    this.timeout(120_000);
    let server: OwnServer;
    before(async function () {
      this.timeout(600_000);
      server = await startOwnServer(target.dialect as ServerKind);
    });
    after(() => server?.stop());

    for (const redis of [false, true]) {
      it(`stores what callers were told, and resumes: ${describeStack({ ...target, redis })}`, async () => {
        const stack = await openStack({
          ...target,
          redis,
          url: server.url,
          poolSize: 4,
          defaults: { waitMs: WAIT_MS },
        });
        let peer: Peer | undefined;
        const here = localPeer(stack);
        const key = await newCounter(stack);
        const stored = async (name: string) =>
          (await stack.query(`SELECT id FROM counter WHERE id LIKE '${key}:${name}%'`)).map(({ id }) => id);
        const bothGetOn = async () => {
          for (const name of ['here', 'there']) {
            let before: number | undefined;
            await until(`calls commit ${name}`, async () => {
              const { length } = await stored(name);
              return length >= (before ??= length) + 5;
            });
          }
        };
        try {
          peer = await startPeer(stack.options);
          const loads = Promise.all([here.run(load, key, 'here'), peer.run(load, key, 'there')]);
          loads.catch(() => {});
          await bothGetOn();
          await server.kill();
          await server.start();
          await bothGetOn();
          here.resume(key);
          peer.resume(key);
          const calls = (await loads).flat();

          const rows = new Set(await stored(''));
          const wrong = calls.filter(
            ({ id, answer }) => answer !== 'CommitUnknownError' && rows.has(id) !== (answer === 'done'),
          );
          expect(wrong).to.deep.equal([]);
          expect(await stack.rows.read(key)).to.equal(rows.size);
          expect(calls.filter(({ ms }) => ms > WAIT_MS + 2000)).to.deep.equal([]);
          await expectWholePool(stack);
          await expectNothingLeft(stack, key);
          await peer.close();
        } finally {
          here.resume(key);
          await peer?.kill();
          await stack.close();
        }
      });
    }
  });
}
