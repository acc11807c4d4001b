// Structural, so that the exported types need neither package.

/** A client of ioredis 5 or 6, or of iovalkey: one server, Sentinel or Cluster. */
export interface RedisClient {
  readonly status: string;
  defineCommand(name: string, definition: { lua: string; numberOfKeys: number }): void;
}

/** What `createClient`, `createSentinel` or `createCluster` of node-redis 5 or 6 gives. */
export interface NodeRedisClient {
  readonly isOpen: boolean;
  sendCommand(...args: never[]): Promise<unknown>;
  withTypeMapping(typeMapping: never): unknown;
}
