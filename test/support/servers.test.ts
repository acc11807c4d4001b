import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { expect } from 'chai';
import { findProgram, freePort, NoServerError, startDaemon, startServer } from './servers';
import { listens, waitUntil } from './servers/probes';

const errorOf = (promise: Promise<unknown>) =>
  promise.then(
    () => expect.fail('did not reject'),
    (error: Error) => error,
  );

describe('test servers', function () {
  this.timeout(120_000);

  for (const ending of ['running out of work', 'SIGINT', 'SIGTERM', 'SIGKILL'] as const) {
    it(`leaves nothing behind when the process ends by ${ending}`, async () => {
      const port = await freePort();
      const script = `
        const args = ['-e', 'net.createServer().listen(${port}, "127.0.0.1")'];
        require(${JSON.stringify(require.resolve('./servers'))})
          .startDaemon({ program: process.execPath, args, port: ${port} })
          .then(({ dir }) => { process.stdout.write(dir); process.stdin.resume(); });`;
      const owner = spawn(process.execPath, ['-r', require.resolve('./register.cjs'), '-e', script]);
      const dir = String(await once(owner.stdout, 'data'));
      expect([existsSync(dir), await listens(port)]).to.eql([true, true]);

      if (ending === 'running out of work') owner.stdin.end();
      else owner.kill(ending);
      await waitUntil(async () => expect([existsSync(dir), await listens(port)]).to.eql([false, false]));
    });
  }

  it('shows the output of a daemon that dies at start', async () => {
    const args = ['-c', 'echo bad setting; exit 1'];
    const error = await errorOf(startDaemon({ program: '/bin/sh', args, port: await freePort() }));
    expect(error.message).to.include('bad setting');
  });

  it('names a program that is missing', async () => {
    const error = await errorOf(findProgram('no-such-program'));
    expect(error).to.be.instanceOf(NoServerError);
    expect(error.message).to.include('no-such-program');
  });

  it('prefers a URL in the environment and keeps its password out of the source', async () => {
    const { env } = process;
    process.env = { ...env, MYSQL_URL: 'mysql://root:secret@db.invalid/test' };
    try {
      expect(await startServer('mysql')).to.include({ url: process.env.MYSQL_URL, source: 'MYSQL_URL' });
    } finally {
      process.env = env;
    }
  });
});
