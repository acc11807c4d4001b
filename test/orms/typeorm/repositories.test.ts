import { expect } from 'chai';
import { withLockedTransaction } from 'locked-transactional';
import { Repository } from 'typeorm';
import { DIALECTS, failureOf, refuse, Refused, useApp } from './app';
import { Author, Category } from './entities';

for (const dialect of DIALECTS) {
  describe(`TypeORM's repositories on ${dialect}`, () => {
    const app = useApp(dialect);
    const undone = async (work: () => Promise<unknown>) =>
      expect(await failureOf(withLockedTransaction('key', () => work().then(refuse)))).to.be.instanceOf(Refused);

    const custom = {
      enrol(this: Repository<Author>, name: string) {
        return this.createQueryBuilder().insert().values({ name }).execute();
      },
    };
    class Subclass extends Repository<Author> {
      enrol = custom.enrol;
    }
    const makers: Record<string, () => { enrol(name: string): Promise<unknown> }> = {
      extend: () => app.authors.extend(custom),
      withRepository: () => app.dataSource.manager.withRepository(app.authors.extend(custom)),
      'a subclass on the manager': () => new Subclass(Author, app.dataSource.manager),
      'a subclass on a new manager': () => new Subclass(Author, app.dataSource.createEntityManager()),
      'a subclass copied from a repository': () => new Subclass(Author, app.authors.manager, app.authors.queryRunner),
    };
    for (const [how, make] of Object.entries(makers)) {
      it(`routes a repository made by ${how}, before a transaction or inside an earlier one`, async () => {
        const early = make();
        let inside!: typeof early;
        await undone(async () => (inside = make()).enrol('undone'));
        for (const repository of [early, inside]) {
          await undone(() => repository.enrol('undone'));
          await withLockedTransaction('key', () => repository.enrol('kept'));
        }
        expect(await app.names()).to.deep.equal(['kept', 'kept']);
      });
    }

    it("binds withRepository of a callback's manager to its transaction", async () => {
      const repository = app.authors.extend(custom);
      await failureOf(
        app.dataSource.transaction((manager) => manager.withRepository(repository).enrol('a').then(refuse)),
      );
      expect(await app.names()).to.deep.equal([]);
    });

    it('routes a tree repository, with its closure table', async () => {
      const tree = app.dataSource.getTreeRepository(Category);
      const root = await tree.save(tree.create({ name: 'root' }));
      await undone(async () => {
        await tree.save(tree.create({ name: 'leaf', parent: root }));
        expect((await tree.findDescendantsTree(root)).children).to.have.length(1);
      });
      expect(await tree.countDescendants(root)).to.equal(1);
    });

    it('routes query builders of every origin', async () => {
      const { dataSource, authors } = app;
      await undone(async () => {
        for (const builder of [
          dataSource.createQueryBuilder(),
          dataSource.createQueryBuilder(Author, 'author'),
          dataSource.manager.createQueryBuilder(),
          authors.createQueryBuilder('author').clone(),
        ]) {
          await builder.insert().into(Author).values({ name: 'a' }).useTransaction(true).execute();
        }
        const [page, total] = await authors.createQueryBuilder('a').leftJoin('a.books', 'b').take(2).getManyAndCount();
        expect([page.length, total]).to.deep.equal([2, 4]);
      });
      expect(await app.names()).to.deep.equal([]);
    });

    it('loads a lazy relation in the open transaction, and outside once that has ended', async () => {
      const { id } = await app.authors.save({ name: 'a' });
      const load = () => app.authors.findOneByOrFail({ id });
      const early = await load();
      let fromUndone!: Author;
      await undone(async () => {
        await app.books.insert({ title: 'uncommitted', author: { id } });
        expect([(await early.books).length, (await (await load()).books).length]).to.deep.equal([1, 1]);
        fromUndone = await load();
      });
      const fromCommitted = await withLockedTransaction('key', load);
      await app.books.insert({ title: 'later', author: { id } });
      expect((await fromCommitted.books).map(({ title }) => title)).to.deep.equal(['later']);
      expect((await fromUndone.books).map(({ title }) => title)).to.deep.equal(['later']);
    });
  });
}
