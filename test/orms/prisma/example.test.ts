import { expect } from 'chai';
import { runExample } from '../../support/prisma/example';
import { urlOf } from '../../support/shared-servers';

describe('examples/prisma-shop', () => {
  it('sells what is in stock and no more, and exits by itself', async () => {
    const output = await runExample(await urlOf('postgres'));
    expect(output).to.equal('100 buyers, 20 items: 20 orders, 20 confirmed, 80 turned away, 0 left\n');
  });
});
