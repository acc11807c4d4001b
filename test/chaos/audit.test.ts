import { expect } from 'chai';
import { auditAnswers, auditAttempts, auditMoney, auditStyles } from './audit';
import { ACCOUNTS, CALL_LIMIT_MS, OPENING_BALANCE } from './bank';

describe('the audit of a chaos run', () => {
  const [payer, payee] = ACCOUNTS;
  const transfer = { id: 'one', payer, payee, amount: 5 };
  const balances = (...changes: number[]) =>
    new Map(ACCOUNTS.map((account, index) => [account, OPENING_BALANCE + (changes[index] ?? 0)]));
  const call = (changes: object) => ({ id: 'one', answer: 'done', hooks: 1, tookMs: 1, killed: false, ...changes });

  it('accepts books that agree, and either outcome where the caller could not know', () => {
    expect(auditMoney(balances(-5, 5), [transfer])).to.deep.equal([]);
    expect(auditAnswers([call({})], [transfer])).to.deep.equal([]);
    for (const unsure of [
      call({ answer: 'CommitUnknownError', hooks: 0 }),
      call({ answer: undefined, killed: true }),
    ]) {
      for (const history of [[], [transfer]]) expect(auditAnswers([unsure], history)).to.deep.equal([]);
    }
  });

  it('finds a lost update even if the total is right', () => {
    expect(auditMoney(balances(), [transfer])).to.have.length(2);
  });

  it('compares audit rows with what their calls were told', () => {
    const complaints = (audit: string) =>
      [[], [transfer]].map((attempts) => auditAttempts([call({ audit })], attempts).length);
    expect(complaints('done')).to.deep.equal([1, 0]);
    expect(complaints('LockLostError')).to.deep.equal([0, 1]);
    expect(complaints('CommitUnknownError')).to.deep.equal([0, 0]);
  });

  it('finds a style that never works', () => {
    const refused = Array(30).fill(call({ style: 'child', answer: 'LockLostError' }));
    expect(auditStyles([...refused, call({ style: 'plain' })])).to.have.length(1);
    expect(auditStyles([...refused, call({ style: 'child' })])).to.deep.equal([]);
  });

  const WRONG = {
    'told "done" and are not stored': [[call({})], []],
    'told "failed" and are stored': [[call({ answer: 'LockLostError', hooks: 0 })], [transfer]],
    'nobody made': [[], [transfer]],
    'wrong number of afterCommit hooks': [[call({ hooks: 2 })], [transfer]],
    'never answered': [[call({ answer: undefined })], []],
    'took longer': [[call({ tookMs: CALL_LIMIT_MS + 1 })], [transfer]],
  } satisfies Record<string, Parameters<typeof auditAnswers>>;
  for (const [complaint, [calls, history]] of Object.entries(WRONG)) {
    it(`complains: ${complaint}`, () => expect(auditAnswers(calls, history).join()).to.include(complaint));
  }
});
