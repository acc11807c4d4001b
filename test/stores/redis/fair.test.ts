import { startSingle, useTopology } from '../../support/topologies';
import { fairCases } from './fair-cases';

describe('a fair queue in Redis', () => fairCases(useTopology(startSingle)));
