import { randomUUID } from 'node:crypto';
import { Queue } from 'bullmq';
import { expect } from 'chai';
import { Logger, runMigrations, runOnce } from 'graphile-worker';
import Redis from 'ioredis';
import { withTransaction } from 'locked-transactional';
import type PgBoss from 'pg-boss';
import { startPeer, type PeerContext } from '../support/peer';
import { Barrier, failureOf, refuse, Refused } from '../support/race';
import { urlOf } from '../support/shared-servers';
import { useStack } from '../support/stack';
import { loadRecipe, recipeSql } from './page';

type Query = (sql: string, values: unknown[]) => Promise<object[]>;
type Clients = { dataSource?: object; prisma?: object };
type Orders = { place(id: string): Promise<{ id: string }> };

const QUEUE = 'confirm-order';

for (const orm of ['TypeORM', 'Prisma']) {
  describe(`Recipes for queues, on ${orm}`, () => {
    const stack = useStack<Clients>({ orm: orm.toLowerCase(), dialect: 'postgres' });
    let query: Query;
    let id: string;

    before(async () => {
      const { dataSource, prisma } = stack;
      ({ query } = loadRecipe<{ query: Query }>(`SQL through ${orm}`, { dataSource, prisma }));
      await stack.handle.createTables();
      // With no unique index, so that a second run would show as a second row.
      for (const sql of recipeSql('A job that commits with the work')) await stack.query(sql);
    });
    beforeEach(() => void (id = randomUUID()));

    const load = (heading: string, client?: object) =>
      new (loadRecipe<{ Orders: new (query: Query, client?: object) => Orders }>(heading).Orders)(query, client);
    const storedOrders = async () => (await query('SELECT id FROM placed_order WHERE id = $1', [id])).length;

    /** `takeJobs` gives the payloads that a worker gets now, and removes their jobs. */
    function itQueuesWithTheCommit(orders: () => Orders, takeJobs: () => Promise<unknown[]>) {
      it('leaves no job after a rollback, and one after the next try', async () => {
        expect(await failureOf(withTransaction(() => orders().place(id).then(refuse)))).to.be.instanceOf(Refused);
        expect([await storedOrders(), await takeJobs()]).to.deep.equal([0, []]);
        await orders().place(id);
        expect([await storedOrders(), await takeJobs()]).to.deep.equal([1, [{ id }]]);
      });

      it('gives a worker no job before the commit, and one after it', async () => {
        const barrier = new Barrier();
        const call = withTransaction(() => orders().place(id).then(barrier.pass));
        await Promise.race([barrier.reached, call]);
        const early = await takeJobs().finally(() => barrier.open());
        await call;
        expect([early, await takeJobs()]).to.deep.equal([[], [{ id }]]);
      });

      it('adds no job for a repeat, even when the first job is gone', async () => {
        expect(await Promise.all([orders().place(id), orders().place(id)])).to.deep.equal([{ id }, { id }]);
        expect(await takeJobs()).to.deep.equal([{ id }]);
        expect(await orders().place(id)).to.deep.equal({ id });
        expect([await storedOrders(), await takeJobs()]).to.deep.equal([1, []]);
      });
    }

    describe('pg-boss', () => {
      const schema = `boss_${randomUUID().slice(0, 8)}`;
      let boss: PgBoss;
      before(async () => {
        const { startBoss } = loadRecipe<{ startBoss(options: object): Promise<PgBoss> }>('pg-boss');
        boss = await startBoss({ connectionString: stack.options.url, schema, supervise: false, schedule: false });
      });
      after(async () => {
        await boss.stop({ graceful: false });
        await stack.query(`DROP SCHEMA ${schema} CASCADE`);
      });

      itQueuesWithTheCommit(
        () => load('pg-boss', boss),
        async () => (await boss.fetch(QUEUE, { batchSize: 10 })).map(({ data }) => data),
      );

      it('stores no order if the queue does not exist', async () => {
        const elsewhere = {
          send: (_name: string, data: object, options: object) => boss.send('absent', data, options),
        };
        const error = await failureOf(load('pg-boss', elsewhere).place(id));
        expect(error.message).to.contain('made no job');
        expect(await storedOrders()).to.equal(0);
      });
    });

    describe('graphile-worker', () => {
      const logger = new Logger(() => () => {});
      const options = () => ({ connectionString: stack.options.url, logger, noHandleSignals: true });
      before(() => runMigrations(options()));
      after(() => stack.query('DROP SCHEMA graphile_worker CASCADE'));

      itQueuesWithTheCommit(
        () => load('graphile-worker'),
        async () => {
          const payloads: unknown[] = [];
          await runOnce({ ...options(), taskList: { [QUEUE]: (payload) => void payloads.push(payload) } });
          return payloads;
        },
      );
    });

    describe('BullMQ', () => {
      const HEADING = 'BullMQ after the commit';
      let connection: Redis;
      let queue: Queue;
      before(async function () {
        this.timeout(600_000); // The first use may install a server.
        connection = new Redis(await urlOf('redis'));
        queue = new Queue(`${QUEUE}-${randomUUID()}`, { connection });
      });
      after(async () => {
        await queue.obliterate();
        await queue.close();
        connection.disconnect();
      });

      async function takeJobs() {
        const jobs = await queue.getWaiting();
        await queue.drain();
        return jobs.map(({ data }) => data);
      }

      async function expectRepeatToAddNoJob() {
        expect(await load(HEADING, queue).place(id)).to.deep.equal({ id });
        expect([await storedOrders(), await takeJobs()]).to.deep.equal([1, []]);
      }

      itQueuesWithTheCommit(() => load(HEADING, queue), takeJobs);

      it('loses the job for good if the process is killed between COMMIT and the hook', async () => {
        const place = (
          { require, pause, dataSource, prisma }: PeerContext & Clients,
          orm: string,
          heading: string,
          id: string,
        ) => {
          const { loadRecipe } = require('../recipes/page');
          const { query } = loadRecipe(`SQL through ${orm}`, { dataSource, prisma });
          const { Orders } = loadRecipe(heading);
          return new Orders(query, { add: () => pause('the hook') }).place(id);
        };
        const peer = await startPeer(stack.options);
        const call = failureOf(peer.run(place, orm, HEADING, id));
        await Promise.race([peer.reached('the hook'), call]).finally(() => peer.kill());
        expect((await call).message).to.contain('SIGKILL');
        expect(await storedOrders()).to.equal(1);
        await expectRepeatToAddNoJob();
      });

      it('loses the job for good if add fails, and tells only onEvent', async () => {
        const closed = new Redis(await urlOf('redis'));
        const unreachable = new Queue(queue.name, { connection: closed });
        await unreachable.waitUntilReady();
        await closed.quit();
        stack.events.length = 0;
        const placed = load(HEADING, unreachable).place(id);
        expect(await placed.finally(() => unreachable.close())).to.deep.equal({ id });
        expect(stack.events.filter(({ type }) => type === 'hookFailed')).to.have.length(1);
        await expectRepeatToAddNoJob();
      });
    });
  });
}
