import { expect } from 'chai';
import { startOwnServer } from '../../support/servers';
import { listens } from '../../support/servers/probes';

describe("a test's own server", function () {
  this.timeout(120_000);

  for (const kind of ['postgres', 'redis'] as const) {
    it(`kills a frozen ${kind} and starts it again on the same port`, async () => {
      const server = await startOwnServer(kind);
      try {
        const { pid } = server;
        process.kill(pid, 'SIGSTOP');
        await server.kill();
        expect(await listens(server.port)).to.equal(false);
        await server.start();
        expect(await listens(server.port)).to.equal(true);
        expect(server.pid).to.not.equal(pid);
      } finally {
        await server.stop();
      }
      expect(await listens(server.port)).to.equal(false);
    });
  }
});
