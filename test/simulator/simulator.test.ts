import { expect } from 'chai';
import { generate } from './programs/generate';
import { describeFailure } from './report';
import { firstFinding } from './search';
import { simulate } from './simulate';
import { Engine } from './world/engine';

const SCHEDULES = 2000;

describe('the simulator', () => {
  const engine = new Engine('current');

  it(`finds no failure in ${SCHEDULES} schedules`, async function () {
    this.timeout(180_000);
    const finding = await firstFinding(engine, 1, SCHEDULES);
    if (finding) expect.fail(await describeFailure(engine, finding.seed, finding.failures[0]));
  });

  it('replays a seed on a fresh engine exactly as it ran in a series', async () => {
    const traces = [];
    for (let seed = 1; seed <= 100; seed += 1) traces[seed] = (await simulate(engine, generate(seed), true)).trace;
    for (let seed = 100; seed > 0; seed -= 3) {
      engine.reset();
      expect((await simulate(engine, generate(seed), true)).trace, `seed ${seed}`).to.deep.equal(traces[seed]);
    }
  });

  it('refuses a substitution whose text is missing, or occurs twice', () => {
    const load = (text: string) => () => new Engine('current', [{ file: 'index.ts', text, replacement: '' }]).copy(0);
    expect(load('no such text')).to.throw('0 times');
    expect(load('export')).to.throw('not once');
  });
});
