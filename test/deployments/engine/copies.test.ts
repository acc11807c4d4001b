import { join, sep } from 'node:path';
import { expect } from 'chai';
import { configure, withTransaction } from 'locked-transactional';
import { failureOf, refuse } from '../../support/race';
import { uniqueKey } from '../../support/stack';
import { describeOn, ON_POSTGRES } from './targets';

const SOURCE = join(__dirname, '..', '..', '..', 'src') + sep;

/** As a hot reload does. */
function evaluateAgain(orm: string) {
  const first = Object.entries(require.cache).filter(([file]) => file.startsWith(SOURCE));
  for (const [file] of first) delete require.cache[file];
  try {
    return { ...require('locked-transactional'), adapt: require(`locked-transactional/${orm}`)[`${orm}Database`] };
  } finally {
    for (const file of Object.keys(require.cache)) if (file.startsWith(SOURCE)) delete require.cache[file];
    Object.assign(require.cache, Object.fromEntries(first));
  }
}

const ARGUMENTS: Record<string, string[]> = {
  typeorm: ['dataSource'],
  prisma: ['prisma'],
  pg: ['pool'],
  drizzle: ['db'],
  kysely: ['db', 'pool'],
};

describeOn(ON_POSTGRES, 'the package is evaluated twice', {}, (stack, { orm }) => {
  const clients = () => ARGUMENTS[orm].map((name) => (stack as never)[name]);
  const TWICE = /locked-transactional is loaded twice.*serverExternalPackages/;

  it('refuses the second copy by name, and the first goes on working', async () => {
    const second = evaluateAgain(orm);
    expect(() => second.adapt(...clients())).to.throw(TWICE);
    expect(() => second.configure({ database: stack.database })).to.throw(TWICE);
    const id = uniqueKey();
    const method = async () => {
      await stack.rows.insert(id, 1);
      expect(() => second.afterCommit(() => {})).to.throw(TWICE);
      expect((await failureOf(second.withTransaction(() => {}))).message).to.match(TWICE);
      return refuse();
    };
    expect((await failureOf(withTransaction(method))).message).to.equal('');
    expect(await stack.rows.read(id)).to.equal(undefined);
  });

  it('lets the second copy take over once the first has closed', async () => {
    await stack.handle.close();
    const second = evaluateAgain(orm);
    const handle = second.configure({ database: second.adapt(...clients()) });
    const id = uniqueKey();
    await failureOf(second.withLockedTransaction(id, () => stack.rows.insert(id, 1).then(refuse)));
    expect(await stack.rows.read(id)).to.equal(undefined);
    expect(() => configure({ database: stack.database })).to.throw(TWICE);
    await handle.close();
  });
});
