import { once } from 'node:events';
import { createServer, STATUS_CODES } from 'node:http';
import type { AddressInfo } from 'node:net';
import { expect } from 'chai';
import express from 'express';
import fastify from 'fastify';
import Koa from 'koa';
import * as library from 'locked-transactional';

const STATUSES = {
  LockTimeoutError: 429,
  LockQueueFullError: 429,
  LockUnavailableError: 503,
  LockLostError: 503,
  DeadlockError: 409,
};

const fail = async (url: string) => Promise.reject(new library[url.slice(1)]('"secret" went wrong', { key: 'secret' }));

async function fastifyListener(prepare?) {
  const app = fastify();
  prepare?.(app);
  await app.get('/*', ({ url }) => fail(url)).ready();
  return app.routing;
}

const expressIn = (env: string) =>
  express()
    .set('env', env)
    .use(({ url }) => fail(url));

/** The second item says whether the framework keeps the message out of its reply. */
const FRAMEWORKS = {
  Express: [() => expressIn('test'), false],
  'Express in production': [() => expressIn('production'), true],
  Koa: [
    () =>
      Object.assign(new Koa(), { silent: true })
        .use(({ url }) => fail(url))
        .callback(),
    true,
  ],
  Fastify: [fastifyListener, false],
  'Fastify with the handler from the manual': [
    () =>
      fastifyListener((app) =>
        app.setErrorHandler((error, _request, reply) => {
          if (!('key' in error)) return reply.send(error);
          const { statusCode = 500, headers = {} } = error;
          return reply.code(statusCode).headers(headers).send({ statusCode, message: STATUS_CODES[statusCode] });
        }),
      ),
    true,
  ],
} as const;

describe('lock errors without NestJS', () => {
  // Express prints every error.
  const { error: print } = console;
  beforeEach(() => (console.error = () => {}));
  afterEach(() => (console.error = print));

  for (const [framework, [listener, discreet]] of Object.entries(FRAMEWORKS)) {
    it(`get their status and Retry-After from ${framework}, ${discreet ? 'without' : 'with'} the message`, async () => {
      const server = createServer(await listener()).listen(0, '127.0.0.1');
      await once(server, 'listening');
      try {
        for (const [name, status] of Object.entries(STATUSES)) {
          const response = await fetch(`http://127.0.0.1:${(server.address() as AddressInfo).port}/${name}`);
          const echoed = (await response.text()).includes('secret');
          expect([response.status, response.headers.get('retry-after'), echoed], name).to.deep.equal([
            status,
            '1',
            !discreet,
          ]);
        }
      } finally {
        server.close();
      }
    });
  }
});
