import { hasMethods } from '../../support/check-options';
import { checkKeyPrefix } from '../redis/slots';
import { ioredisPort } from './ioredis';
import { nodeRedisPort } from './node-redis/recognize';
import type { RedisPort } from './port';

/** `owner` is the function that was given the client. */
export function toPort(owner: string, client: unknown): RedisPort {
  const isIoredis = hasMethods(client, 'defineCommand', 'duplicate', 'evalsha');
  const port = isIoredis ? ioredisPort(client) : nodeRedisPort(owner, client);
  if (!port) {
    throw new TypeError(
      `${owner} takes an ioredis client, such as new Redis(url), or a node-redis client, such as ` +
        'createClient({ url }). A URL is not one.',
    );
  }
  if (port.isCluster) checkKeyPrefix(owner, port.keyPrefix);
  return port;
}
