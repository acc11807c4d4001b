import { once } from 'node:events';
import { createServer, type AddressInfo, type Socket } from 'node:net';
import { expect } from 'chai';
import fc from 'fast-check';
import { readUrl } from '../../src/cli/servers/url';
import { printTarget, readTarget } from '../../src/cli/text';
import { bin, cli, UNSAFE } from './support';

const SECRET = 'hunter2';

/** A server of our own that does this with each connection. */
async function withListener(greet: (socket: Socket) => void, test: (address: string) => Promise<void>): Promise<void> {
  const server = createServer((socket) => greet(socket.on('error', () => {}).resume())).listen(0, '127.0.0.1');
  await once(server, 'listening');
  await test(`127.0.0.1:${(server.address() as AddressInfo).port}`).finally(() => server.close());
}

function everyKind(address: string): string[][] {
  return [
    ['--database', `postgres://app:${SECRET}@${address}/shop`],
    ['--database', `mysql://app:${SECRET}@${address}/shop`],
    ['--redis', `rediss://:${SECRET}@${address}`],
    ['--redis', `redis://:${SECRET}@${address}`, '--cluster'],
  ];
}

describe("the command's input", () => {
  const url = `postgres://app:${SECRET}@db.invalid:5432/shop`;
  const mistakes: [string[], string][] = [
    [[], 'The commands are'],
    [[url], 'The commands are'],
    [['locks'], 'Give --database'],
    [['locks', url], 'takes only options'],
    [['locks', `--databse=${url}`], 'Unknown option'],
    [['locks', `--database${url}`], 'Unknown option'],
    [['locks', '--database'], 'argument missing'],
    [['locks', '--yes'], 'are for "evict"'],
    [['locks', '--redis', url], 'must begin with redis://'],
    [['locks', '--database', `prisma://x/?api_key=${SECRET}`], 'must begin with postgres://'],
    [['locks', '--database', 'file:./dev.db'], 'SQLite keeps no record'],
    [['locks', '--database', 'postgres:///shop'], 'has no host'],
    [['locks', '--database', `postgres://app:${SECRET}@db.invalid/shop?port=x`], 'has a port that is not'],
    [['locks', '--database', `postgres://${SECRET}:12/3@db.invalid:5432/shop`], 'percent-encode'],
    [['locks', '--database', `postgres://app:${SECRET}#@db.invalid:5432/shop`], 'percent-encode'],
    [['locks', '--database', 'mysql://db.invalid:3306'], 'has no database'],
    [['locks', '--database', url, '--cluster'], 'need a Redis URL'],
    [['locks', '--redis', 'redis://r.invalid:1', '--redis', 'redis://r.invalid:1'], 'each Redis server once'],
    [['evict'], 'takes one key'],
    [['evict', 'a', 'b'], 'takes one key'],
    [['evict', '"a'], 'JSON string'],
    [['evict', 'a', '--permits', '0'], 'from 1 to 1000'],
    [['evict', 'a', '--permits', '1001'], 'from 1 to 1000'],
  ];

  it('names each mistake, and never the password', async () => {
    for (const [args, message] of mistakes) {
      const { code, stdout, stderr } = await cli(args);
      expect([code, stdout], args.join(' ')).to.deep.equal([2, '']);
      expect(stderr).to.include(message).and.not.include(SECRET);
    }
  });

  it('prints its help', async () => {
    const { code, stdout } = await cli(['evict', '--help']);
    expect(code).to.equal(0);
    expect(stdout).to.include('--key-prefix');
  });

  it('reads sockets, IPv6 and encoded passwords', () => {
    const read = (text: string): object => readUrl(text, '--database', ['postgresql', 'mysql']);
    expect(read('postgresql://a:p%40%2F@[::1]:1/d')).to.include({ host: '::1', password: 'p@/', address: '[::1]:1' });
    expect(read('postgresql://a:50%@h:1/d?schema=x')).to.include({ password: '50%', path: 'd' });
    expect(read('postgresql://a@db.invalid/d')).to.include({ host: 'db.invalid', port: 5432 });
    expect(read('postgresql://a@/d?host=/run/pg&port=1')).to.include({ host: '/run/pg', port: 1, user: 'a' });
    expect(read('mysql://a@h/d?socket=/run/my.sock')).to.include({ host: '/run/my.sock' });
  });

  it('takes back any key as it prints it', () => {
    const samples = fc.constantFrom('guard#1', '"a"', '-y', 'a…', "it's", 'a\u3164', ' a');
    fc.assert(
      fc.property(
        fc.oneof(samples, fc.string({ unit: 'binary', minLength: 1 }), fc.string({ minLength: 1 })),
        (key) => {
          const printed = printTarget({ key });
          expect(printed)
            .to.not.match(UNSAFE)
            .and.not.match(/^-|['\n\u3164]/);
          expect(readTarget(printed)).to.deep.equal({ key });
        },
      ),
      { numRuns: 1000 },
    );
  });

  it('names a server that hangs up', () =>
    withListener(
      (socket) => socket.destroy(),
      async (address) => {
        for (const args of everyKind(address)) {
          const { code, stderr } = await cli(['locks', ...args]);
          expect(code).to.equal(1);
          expect(stderr).to.include(` at ${address}: `).and.not.include(SECRET);
        }
      },
    ));

  it('exits when a server never answers', () =>
    withListener(
      () => {},
      async (address) => {
        const [postgres, mysql, redis, cluster] = everyKind(address);
        const runs = [bin(['locks', ...postgres, ...redis]), bin(['locks', ...mysql, ...cluster])];
        for (const args of [redis, cluster]) runs.push(bin(['locks', ...args], { hidden: 'ioredis,iovalkey' }));
        for (const { code, stderr } of await Promise.all(runs)) {
          expect(code).to.equal(1);
          expect(stderr).to.include('did not answer within').and.include(`Redis at ${address}`).and.not.include(SECRET);
        }
      },
    ));

  it('says which driver to install', () =>
    withListener(
      (socket) => socket.destroy(),
      async (address) => {
        const [, mysql, redis] = everyKind(address);
        const { code, stderr } = await bin(['locks', ...mysql, ...redis], {
          hidden: 'pg,mysql2,mariadb,ioredis,iovalkey,redis',
        });
        expect(code).to.equal(1);
        expect(stderr).to.include('"npm install mysql2" or "npm install mariadb"').and.include('"npm install ioredis"');
      },
    ));
});
