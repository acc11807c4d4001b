// The cases share one `describe` for each stack, since each starts another process.
import { describeRaces, SERVERS } from '../../support/race';
import { targets } from '../../support/stack';
import { auditCases } from './audit-cases';
import { batchCases } from './batch-cases';
import { busyPoolCases } from './busy-pool-cases';
import { caughtErrorCases } from './caught-error-cases';
import { handSetSavepointCases } from './hand-set-savepoint-cases';
import { lostKeyCases } from './lost-key-cases';
import { outlivingCases } from './outliving-cases';
import { runnerCases } from './runner-cases';
import { snapshotCases } from './snapshot-cases';
import { streamCases } from './stream-cases';
import { POOL_SIZE, Scene } from './support/scene';
import { twoConfigurationsCases } from './two-configurations-cases';
import { typeormCases } from './typeorm-cases';

for (const target of targets.filter(({ dialect }) => SERVERS.includes(dialect))) {
  const scope = { orm: target.orm, dialects: [target.dialect], options: () => ({ poolSize: POOL_SIZE }) };
  describeRaces('no write outlives its lock', scope, (stack, peer) => {
    const scene = new Scene(stack, peer);
    caughtErrorCases(scene, target);
    lostKeyCases(scene);
    outlivingCases(scene, target);
    busyPoolCases(scene);
    twoConfigurationsCases(scene, target);
    snapshotCases(scene, target);
    batchCases(scene);
    auditCases(scene, target);
    if (target.orm === 'typeorm')
      for (const cases of [typeormCases, runnerCases, handSetSavepointCases, streamCases]) cases(scene, target);
  });
}
