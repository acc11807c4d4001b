import { expect } from 'chai';
import { urlOf } from '../../support/shared-servers';
import type { besideOriginal } from './fresh-process';
import { inProcess } from './in-process';

describe('a DataSource on which the original typeorm-transactional is active', () => {
  for (const originalFirst of [true, false]) {
    for (const patch of [true, false]) {
      it(`refuses locked calls: added ${originalFirst ? 'before' : 'after'} configure, patch ${patch}`, async () => {
        const setup = { dialect: 'postgres', url: await urlOf('postgres'), patch };
        type Seen = Awaited<ReturnType<typeof besideOriginal>>;
        const seen = await inProcess<Seen>('./fresh-process', 'besideOriginal', setup, originalFirst);
        if (!originalFirst) expect(seen.earlier).to.deep.equal(['ran', 'ran']);
        expect(seen.outcomes).to.have.length(4);
        for (const outcome of seen.outcomes) {
          expect(outcome).to.match(/Change every import .* to 'locked-transactional\/typeorm-transactional'/);
        }
        expect([seen.error, seen.rows], "the original's own transactions").to.deep.equal(['Error: failed', ['kept']]);
      });
    }
  }
});
