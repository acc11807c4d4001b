// Runs in a process of its own, in which nothing has been configured or loaded.
import { LockedTransactional } from 'locked-transactional';

class Shop {
  @LockedTransactional('stock')
  async buy() {}
}

const PEER = /node_modules.(typeorm|ioredis|redis-semaphore|cls-hooked|@prisma|@nestjs|@opentelemetry)/;
const peers = Object.keys(require.cache).filter((file) => PEER.test(file));
new Shop().buy().catch(({ message }) => console.log(JSON.stringify({ message, peers })));
