import { expect } from 'chai';
import Redis, { Cluster, type RedisOptions } from 'ioredis';
import { withLock } from 'locked-transactional';
import { redisLocks, redlock } from 'locked-transactional/redis';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { clientHas, REDIS_CLIENT } from '../../support/node-redis';
import { freePort } from '../../support/servers';
import { uniqueKey } from '../../support/stack';
import { ask, startSingle, until, useTopology } from '../../support/topologies';
import { expectDeadlockFound, expectHandOver } from './between-processes';
import { useRig } from './rig';

const CLIENTS: RedisOptions[] = [
  { lazyConnect: true },
  { lazyConnect: true, enableOfflineQueue: false },
  { maxRetriesPerRequest: null, enableReadyCheck: false },
  { enableAutoPipelining: true },
  { stringNumbers: true },
  { protocol: 2 },
  { replyMapping: 'resp3' },
  { keyPrefix: 'app:', db: 3 },
];

describe(`clients of ${REDIS_CLIENT}`, () => {
  const redis = useTopology(startSingle);
  const rig = useRig();

  for (const client of CLIENTS.filter(clientHas)) {
    it(`hands over a key and finds a deadlock with ${JSON.stringify(client)}`, async () => {
      const spec = { ...redis.spec, client };
      rig.open(spec);
      await withLock(uniqueKey(), () => {});
      await expectHandOver(rig, spec);
      await expectDeadlockFound(rig, spec);
    });
  }

  const IOVALKEY: RedisOptions[] = [{ keyPrefix: 'app:', db: 3, stringNumbers: true, enableAutoPipelining: true }];
  for (const client of REDIS_CLIENT === 'ioredis' ? IOVALKEY : []) {
    it(`hands over a key and finds a deadlock between iovalkey and ioredis with ${JSON.stringify(client)}`, async () => {
      const spec = { ...redis.spec, client };
      rig.open({ ...spec, library: 'iovalkey' });
      await expectHandOver(rig, spec);
      await expectDeadlockFound(rig, spec);
    });
  }

  for (const channels of ['&mutex-grant:*', 'resetchannels']) {
    it(`hands over a key as an ACL user with ${channels}`, async () => {
      const rules = ['reset', 'on', '>secret', '+@all', '~mutex:*', '~mutex-*', channels];
      await ask(redis.servers[0], 'ACL', 'SETUSER', 'locks', ...rules);
      const spec = { ...redis.spec, client: { username: 'locks', password: 'secret' } };
      rig.open(spec);
      await expectHandOver(rig, spec);
    });
  }

  it('keeps stores with different prefixes apart', async () => {
    const key = uniqueKey();
    await rig.holdIn(await rig.peer({ ...redis.spec, options: { prefix: 'a:' } }), { key });
    rig.open({ ...redis.spec, options: { prefix: 'b:' } });
    const keys = await withLock({ key, waitMs: 0 }, () => ask(redis.servers[0], 'KEYS', `*${key}`));
    expect(keys).to.have.members([`mutex:a:${key}`, `mutex:b:${key}`]);
  });

  it('closes its own connection when no call has waited for a while', async () => {
    const { proxy } = await rig.openProxied(redis.spec);
    const key = uniqueKey();
    const release = await rig.holdIn(await rig.peer(redis.spec), { key });
    const waiting = withLock({ key, waitMs: 20_000 }, () => {});
    await until(() => proxy.connections === 2);
    await release();
    await waiting;
    await until(() => proxy.connections === 1, 3000);
  });

  for (const kind of ['server', 'redlock'] as const) {
    it(`leaves nothing that keeps the process alive, after a wait and an outage: ${kind}`, async () => {
      const script = [require.resolve('./leftovers'), JSON.stringify({ ...redis.spec, kind })];
      const args = ['-r', require.resolve('../../support/register.cjs'), ...script];
      const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: 40_000 });
      expect(JSON.parse(stdout)).to.deep.equal({ errors: ['LockTimeoutError', 'LockUnavailableError'], active: [] });
    });
  }

  it('refuses what is not a client, a server given twice and a keyPrefix that splits a lock', async () => {
    const address = { host: '127.0.0.1', port: await freePort() };
    const client = () => new Redis({ ...address, lazyConnect: true });
    expect(() => redisLocks('redis://cache' as never)).to.throw(TypeError, 'takes an ioredis client');
    expect(() => redisLocks(client(), { prefx: 'a' } as never)).to.throw(TypeError, 'unknown option');
    expect(() => redlock(client() as never)).to.throw(TypeError, 'takes a list');
    expect(() => redlock([])).to.throw(TypeError, 'takes a list');
    expect(() => redlock([client(), undefined as never])).to.throw(TypeError, 'takes an ioredis client');
    expect(() => redlock([client(), client()])).to.throw(TypeError, 'clients[1] leads to the same server');
    for (const keyPrefix of ['a{', '{}:']) {
      expect(() => redisLocks(new Cluster([address], { keyPrefix, lazyConnect: true }))).to.throw(TypeError, 'slots');
    }
  });
});
