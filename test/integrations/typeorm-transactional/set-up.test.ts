import { expect } from 'chai';
import {
  addTransactionalDataSource,
  initializeTransactionalContext,
  runInTransaction,
  Transactional,
} from 'locked-transactional/typeorm-transactional';
import { urlOf } from '../../support/shared-servers';
import { uniqueKey } from '../../support/stack';
import { COMPAT, ORIGINAL } from './application';
import type * as fresh from './fresh-process';
import { inProcess } from './in-process';

const run = <Name extends keyof typeof fresh>(name: Name, ...args: Parameters<(typeof fresh)[Name]>) =>
  inProcess<Awaited<ReturnType<(typeof fresh)[Name]>>>('./fresh-process', name, ...args);
const postgres = async () => ({ dialect: 'postgres', url: await urlOf('postgres') }) as const;

describe('setting up typeorm-transactional', () => {
  it("has the original's exports, enums and synchronous errors", async () => {
    const [original, compat] = await Promise.all([run('beforeSetUp', ORIGINAL), run('beforeSetUp', COMPAT)]);
    expect(original.errors).not.to.include('nothing');
    expect(compat).to.deep.equal({ ...original, names: [...original.names, 'getTransactionalContext'].sort() });
  });

  it('needs no cls-hooked by default, and warns once about NESTED', async () => {
    const { rows, warnings } = await run('withStorage', await postgres(), false);
    expect(rows).to.deep.equal(['kept']);
    expect(warnings).to.have.length(1);
    expect(warnings[0]).to.contain('Propagation.NESTED');
  });

  it("uses the original's namespace for CLS_HOOKED", async () => {
    const seen = await run('withStorage', { ...(await postgres()), storageDriver: 'CLS_HOOKED' }, true);
    expect(seen).to.deep.include({ rows: ['kept'], inNamespace: 'set' });
  });

  it('warns and goes on if CLS_HOOKED is not installed', async () => {
    const { rows, warnings } = await run('withStorage', { ...(await postgres()), storageDriver: 'CLS_HOOKED' }, false);
    expect(rows).to.deep.equal(['kept']);
    expect(warnings[0]).to.contain('cls-hooked is not installed');
  });

  for (const contextFirst of [true, false]) {
    it(`gives the context's locks to a data source added ${contextFirst ? 'later' : 'earlier'}`, async () => {
      expect(await run('withSharedLocks', await postgres(), await urlOf('redis'), uniqueKey(), contextFirst)).to.equal(
        1,
      );
    });
  }

  it('names what is wrong with its input', () => {
    expect(() => Transactional({ propagation: 'REQUIRES' as never })).to.throw(TypeError, 'propagation must be one of');
    expect(() => runInTransaction('work' as never)).to.throw(TypeError, 'needs the function to run');
    expect(() => addTransactionalDataSource({} as never)).to.throw(TypeError, 'takes a TypeORM DataSource');
    expect(() => initializeTransactionalContext({ locks: {} as never })).to.throw(TypeError, 'redisLocks(client)');
  });

  it("keeps a method's name and metadata", () => {
    const route: MethodDecorator = (_target, _name, { value }) => Reflect.defineMetadata('path', '/notes', value!);
    class Controller {
      @Transactional()
      @route
      list() {}
    }
    const { list } = Controller.prototype;
    expect([list.name, Reflect.getMetadata('path', list)]).to.deep.equal(['list', '/notes']);
  });
});
