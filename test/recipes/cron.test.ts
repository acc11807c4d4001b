import { Module, type INestApplicationContext, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { SchedulerRegistry } from '@nestjs/schedule';
import { expect } from 'chai';
import { LockedTransactionalModule } from 'locked-transactional/nestjs';
import { startPeer, type PeerContext } from '../support/peer';
import { useStack } from '../support/stack';
import { loadRecipe } from './page';

const HEADING = 'A cron job on one instance';

describe('The recipe for a cron job', () => {
  const stack = useStack({ orm: 'typeorm', dialect: 'postgres' });
  let app: INestApplicationContext | undefined;
  after(() => app?.close());

  it('schedules the job, and skips a tick that another instance has just run', async () => {
    type Exports = { ReportsModule: Type; ReportsService: Type<{ build(): Promise<string> }> };
    const { ReportsModule, ReportsService } = loadRecipe<Exports>(HEADING);
    @Module({ imports: [LockedTransactionalModule.forRoot({ database: stack.database }), ReportsModule] })
    class AppModule {}
    app = await NestFactory.createApplicationContext(AppModule, { logger: false, abortOnError: false });
    const jobs = [...app.get(SchedulerRegistry).getCronJobs().values()];
    for (const job of jobs) await job.stop();
    expect(jobs).to.have.length(1);

    const build = ({ require }: PeerContext, heading: string) =>
      new (require('../recipes/page').loadRecipe(heading).ReportsService)().build();
    const peer = await startPeer(stack.options);
    try {
      expect(await peer.run(build, HEADING)).to.equal('built');
      expect(await app.get(ReportsService).build()).to.equal('skipped');
    } finally {
      await peer.kill();
    }
  });
});
