import { NODE_REDIS, type NodeRedisName } from '../../support/node-redis';

export const VERSIONS = Object.keys(NODE_REDIS) as NodeRedisName[];

/** For the surrounding `describe`. */
export function useNodeRedis() {
  before(function () {
    this.timeout(600_000); // The first use installs version 5.
    for (const load of Object.values(NODE_REDIS)) load();
  });
}
