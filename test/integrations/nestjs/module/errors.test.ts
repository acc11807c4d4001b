import { Catch, Controller, Get, Injectable, Module, Param, Scope, UseFilters, UseGuards } from '@nestjs/common';
import { APP_FILTER, BaseExceptionFilter, ExternalContextCreator } from '@nestjs/core';
import { expect } from 'chai';
import * as library from 'locked-transactional';
import { LockedTransactionalModule, toHttpException } from 'locked-transactional/nestjs';
import { holdKey } from 'locked-transactional/testing';
import { get, lockModule, platforms, startApp, typeormModule } from './app';

const { LockAcquireError, LockedTransactional, LockTimeoutError } = library;
const busy = () => new LockTimeoutError('"secret" is busy', { key: 'secret' });
const TOO_MANY = { status: 429, retryAfter: '1', body: { statusCode: 429, message: 'Too Many Requests' } };

function teapot(...kinds) {
  @Catch(...kinds)
  class Teapot {
    catch(error, host) {
      host.switchToHttp().getResponse().status(418).send({ caught: error.name });
    }
  }
  return Teapot;
}

@Injectable()
class BusyGuard {
  canActivate() {
    return Promise.reject(busy());
  }
}

@Controller()
class Routes {
  @Get('locked')
  @LockedTransactional({ key: 'secret', waitMs: 0 })
  async locked() {
    return {};
  }

  @Get('throw/:name')
  async fail(@Param('name') name: string) {
    throw new library[name]('"secret" went wrong', { key: 'secret' });
  }

  @Get('guarded')
  @UseGuards(BusyGuard)
  guarded() {}

  @Get('filtered')
  @UseFilters(teapot(LockAcquireError))
  async filtered() {
    throw busy();
  }

  @Get('middleware')
  unreached() {}
}

@Module({})
class Middleware {
  configure(consumer) {
    consumer.apply(() => Promise.reject(busy())).forRoutes('middleware');
  }
}

for (const [platform, Adapter] of Object.entries(platforms)) {
  describe(`lock errors in NestJS on ${platform}`, () => {
    let app;
    before(async () => {
      app = await startApp(
        { imports: [await typeormModule(), lockModule(), Middleware], controllers: [Routes] },
        Adapter,
      );
    });
    after(() => app?.close());

    it('answers a busy key with 429 and Retry-After, without the key', async () => {
      const held = await holdKey('secret');
      expect(await get(app, '/locked')).to.deep.equal(TOO_MANY);
      await held.release();
      expect(await get(app, '/locked')).to.include({ status: 200 });
    });

    for (const [name, status, message] of [
      ['LockQueueFullError', 429, 'Too Many Requests'],
      ['LockUnavailableError', 503, 'Service Unavailable'],
      ['LockLostError', 503, 'Service Unavailable'],
      ['DeadlockError', 409, 'Conflict'],
      ['InvalidKeyError', 500, 'Internal server error'],
      ['CommitUnknownError', 500, 'Internal server error'],
    ] as const) {
      it(`answers ${name} with ${status}`, async () => {
        const retryAfter = status === 500 ? null : '1';
        expect(await get(app, `/throw/${name}`)).to.deep.equal({
          status,
          retryAfter,
          body: { statusCode: status, message },
        });
      });
    }

    it('maps an error from a guard or a middleware', async () => {
      expect(await get(app, '/guarded')).to.deep.equal(TOO_MANY);
      expect(await get(app, '/middleware')).to.deep.equal(TOO_MANY);
    });

    it('gives way to @UseFilters', async () => {
      expect(await get(app, '/filtered')).to.include({ status: 418 });
    });

    it('hands GraphQL and other contexts the error itself', async () => {
      const error = busy();
      const resolver = { resolve: () => Promise.reject(error) };
      const none = undefined;
      const resolve = app
        .get(ExternalContextCreator)
        .create(resolver, resolver.resolve, 'resolve', none, none, none, none, none, 'graphql');
      expect(await resolve({}, {}, {}, {}).catch((thrown) => thrown)).to.equal(error);
    });
  });

  describe(`an application's own global filter on ${platform}`, () => {
    const ours = () => LockedTransactionalModule.forRoot([]);
    const providing = (useClass, scope?) => ({
      module: class Filters {},
      providers: [{ provide: APP_FILTER, useClass, scope }],
    });
    const replyOf = async (metadata, prepare?) => {
      const app = await startApp({ imports: [ours()], controllers: [Routes], ...metadata }, Adapter, prepare);
      return get(app, '/throw/LockTimeoutError').finally(() => app.close());
    };
    const registrations = {
      'APP_FILTER in the root module': (Filter) => replyOf({ providers: providing(Filter).providers }),
      'APP_FILTER in an earlier module': (Filter) => replyOf({ imports: [providing(Filter), ours()] }),
      'APP_FILTER in a later module': (Filter) => replyOf({ imports: [ours(), providing(Filter)] }),
      useGlobalFilters: (Filter) => replyOf({}, (app) => app.useGlobalFilters(new Filter())),
    };

    for (const [how, replyWith] of Object.entries(registrations)) {
      it(`wins as ${how}, for one class or for all`, async () => {
        for (const Filter of [teapot(LockTimeoutError), teapot()]) {
          expect(await replyWith(Filter)).to.deep.equal({
            status: 418,
            retryAfter: null,
            body: { caught: 'LockTimeoutError' },
          });
        }
      });
    }

    it('wins when it is request-scoped', async () => {
      expect(await replyOf({ imports: [providing(teapot(), Scope.REQUEST), ours()] })).to.include({ status: 418 });
    });

    it('leaves the mapping on for errors that it does not catch', async () => {
      expect(await replyOf({ providers: providing(teapot(RangeError)).providers })).to.deep.equal(TOO_MANY);
    });

    it('keeps the key out of a catch-all reply through toHttpException', async () => {
      @Catch()
      class Everything extends BaseExceptionFilter {
        catch(error, host) {
          super.catch(toHttpException(error), host);
        }
      }
      expect(await replyOf({ providers: providing(Everything).providers })).to.deep.include({
        status: 429,
        body: TOO_MANY.body,
      });
      const other = new RangeError();
      expect(toHttpException(other)).to.equal(other);
    });
  });
}
