import { randomUUID } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { Module, type INestApplication, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { TypeOrmModule } from '@nestjs/typeorm';
import { expect } from 'chai';
import { LockedTransactionalModule, LockHandles } from 'locked-transactional/nestjs';
import { typeormDatabase } from 'locked-transactional/typeorm';
import { DataSource } from 'typeorm';
import { Barrier } from '../support/race';
import { urlOf } from '../support/shared-servers';
import { loadRecipe } from './page';
import { untilWaiting } from './support';

describe('The recipe for an Idempotency-Key header', () => {
  type Exports = { Payment: Type<{ id: number; userId: string }>; PaymentsModule: Type };
  const { Payment, PaymentsModule } = loadRecipe<Exports>('An Idempotency-Key header in NestJS');
  let app: INestApplication;
  let barrier: Barrier | undefined;
  let user: string;

  function authenticate(request: IncomingMessage, _response: unknown, next: () => void) {
    const id = request.headers['x-user'];
    if (id) Object.assign(request, { user: { id } });
    next();
  }

  before(async function () {
    this.timeout(600_000); // The first use may install a server.
    const url = await urlOf('postgres');
    @Module({
      imports: [
        TypeOrmModule.forRoot({ type: 'postgres', url, entities: [Payment], synchronize: true }),
        LockedTransactionalModule.forRootAsync({
          inject: [DataSource],
          useFactory: (source: DataSource) => ({ database: typeormDatabase(source), defaults: { waitMs: 30_000 } }),
        }),
        PaymentsModule,
      ],
    })
    class AppModule {}
    app = await NestFactory.create(AppModule, { logger: false, abortOnError: false });
    app.get(DataSource).subscribers.push({ afterInsert: () => barrier?.pass() });
    await app.use(authenticate).listen(0, '127.0.0.1');
  });
  after(async () => {
    await app?.get(DataSource).query('DROP TABLE recipe_payment');
    await app?.close();
  });
  beforeEach(() => void ([user, barrier] = [randomUUID(), undefined]));

  async function pay(key: string | undefined, body: object = { amount: 5, currency: 'EUR' }, payer = user) {
    const response = await fetch(`${await app.getUrl()}/payments`, {
      method: 'POST',
      headers: {
        'content-type': 'application/json',
        'x-user': payer,
        ...(key !== undefined && { 'idempotency-key': key }),
      },
      body: JSON.stringify(body),
    });
    return { status: response.status, body: await response.json() };
  }

  /** The replies that the user's stored charges call for. */
  async function charges(payer = user) {
    const rows = await app.get(DataSource).manager.findBy(Payment, { userId: payer });
    return rows.map(({ id }) => ({ status: 201, body: { id } }));
  }

  it('charges once, and gives one reply to repeats during the first request and after it', async () => {
    const { reached } = (barrier = new Barrier());
    const first = pay('k');
    await reached;
    const second = pay('k');
    await untilWaiting(app.get(LockHandles).get(), 1).finally(() => barrier!.open());
    const replies = [await first, await second, await pay('k', { currency: 'EUR', amount: 5 })];
    const stored = await charges();
    expect(stored).to.have.length(1);
    expect(replies).to.deep.equal(Array(3).fill(stored[0]));
  });

  it('answers 422 to the same key with another amount', async () => {
    const first = await pay('k');
    expect((await pay('k', { amount: 6, currency: 'EUR' })).status).to.equal(422);
    expect(await charges()).to.deep.equal([first]);
  });

  it("keeps two users' equal keys apart", async () => {
    const other = randomUUID();
    const replies = [[await pay('k')], [await pay('k', undefined, other)]];
    expect([await charges(), await charges(other)]).to.deep.equal(replies);
  });

  it('answers 401 with no user', async () => {
    expect((await pay('k', undefined, '')).status).to.equal(401);
  });

  it('answers 400 to a missing, malformed or overlong header', async () => {
    for (const key of [undefined, '', 'a:b', 'a, b', 'k'.repeat(129), 'k'.repeat(2000)])
      expect((await pay(key)).status, key).to.equal(400);
    expect(await charges()).to.deep.equal([]);
  });

  it('takes every header that passes the check, even one that looks like a missing value', async () => {
    const replies = [await pay('null'), await pay('a-undefined'), await pay('k'.repeat(128))];
    expect(await charges()).to.have.deep.members(replies);
  });
});
