// When the servers drop or keep a guard. The library relies on these facts, and the simulator models them.
import { targets } from '../support/stack';
import { mysqlBehaviourCases } from './mysql-behaviour-cases';
import { postgresBehaviourCases } from './postgres-behaviour-cases';

for (const dialect of new Set(targets.map((target) => target.dialect))) {
  if (dialect === 'postgres') describe('the behaviour of postgres', postgresBehaviourCases);
  if (dialect === 'mariadb' || dialect === 'mysql') {
    describe(`the behaviour of ${dialect}`, () => mysqlBehaviourCases(dialect));
  }
}
