import { text } from 'node:stream/consumers';
import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { failureOf, refuse, Refused, useApp } from './app';

describe("TypeORM's streams on postgres", () => {
  const app = useApp('postgres');
  const fill = () => app.authors.insert(Array.from({ length: 500 }, () => ({ name: 'a' })));
  const open = () => app.authors.createQueryBuilder('author').stream();

  it("reads the transaction's own writes, and the transaction goes on", async () => {
    const read = await withLockedTransaction('key', async () => {
      await fill();
      const rows = await (await open()).toArray();
      await app.add('b');
      return rows.length;
    });
    expect([read, await app.authors.count()]).to.deep.equal([500, 501]);
  });

  it('commits after a stream that is still being read', async () => {
    const { reading } = await withLockedTransaction('key', async () => {
      await fill();
      const stream = await open();
      let rows = 0;
      return { reading: new Promise((resolve) => stream.on('data', () => (rows += 1)).on('end', () => resolve(rows))) };
    });
    expect(await reading).to.equal(500);
  });

  it('rolls back past a stream that the method abandoned', async () => {
    const error = await failureOf(withLockedTransaction('key', () => fill().then(open).then(refuse)));
    expect(error).to.be.instanceOf(Refused);
    expect(await app.authors.count()).to.equal(0);
  });

  it('commits past a stream that nobody reads, and tells its later reader', async () => {
    const stream = await withLockedTransaction('key', () => fill().then(open));
    expect(await app.authors.count()).to.equal(500);
    expect((await failureOf(text(stream))).message).to.include('before the method returns');
  });

  it('refuses to stream from a builder whose transaction has committed', async () => {
    const builder = await withLockedTransaction('key', async () => app.authors.createQueryBuilder('author'));
    expect(await failureOf(builder.stream())).to.include({ name: 'PropagationError' });
  });
});
