import { expect } from 'chai';
import { withLockedTransaction, withTransaction } from 'locked-transactional';
import { failureOf, refuse, useApp } from './app';
import { Author } from './entities';

describe('an object that was obtained in another transaction', () => {
  const app = useApp('postgres');

  it('joins the current one, if it is a repository and its own has committed', async () => {
    const kept = await app.dataSource.transaction(async (manager) => manager.getRepository(Author));
    const undone = async () => {
      await app.add('a');
      await kept.save({ name: 'b' });
      expect(await kept.count()).to.equal(2);
      await refuse();
    };
    expect((await failureOf(withLockedTransaction('key', undone))).name).to.equal('Error');
    expect(await app.names()).to.deep.equal([]);
  });

  it('loads a lazy relation in the current one, while its own is suspended', async () => {
    const { id } = await app.authors.save({ name: 'a' });
    const books = await withTransaction(async () => {
      const author = await app.authors.findOneByOrFail({ id });
      return withLockedTransaction({ key: 'key', propagation: 'REQUIRES_NEW' }, async () => {
        await app.books.insert({ title: 'new', author: { id } });
        return author.books;
      });
    });
    expect(books).to.have.length(1);
  });
});
