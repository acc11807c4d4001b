import { connect, createServer, type AddressInfo, type Socket } from 'node:net';

/** `up` is from the client to the server, `down` the way back. */
export type Direction = 'up' | 'down';

/**
 * What becomes of a chunk that a rule matches.
 * - `pass`: nothing; the rule only tells that it was seen.
 * - `drop`: it vanishes, and later chunks pass.
 * - `hold`: it waits for `restore()`, with all that follows in that direction on its connection.
 * - `hold-after`: it arrives, and all that follows it waits.
 * - `hold-answer`: it arrives, and all that comes back on its connection waits.
 * - `cut-before`: the connection is reset, and the chunk never arrives.
 * - `cut-after`: the chunk arrives, but its sender is reset and hears no answer.
 * - `cut-and-hold`: its sender is reset, and the chunk arrives at `restore()`.
 * - a buffer: it arrives in the chunk's place.
 */
export type Action =
  'pass' | 'drop' | 'hold' | 'hold-after' | 'hold-answer' | 'cut-before' | 'cut-after' | 'cut-and-hold' | Buffer;

export interface Proxy {
  /** The server's URL, with the proxy's address in it. */
  readonly url: string;
  readonly port: number;
  /** How many client connections are open. */
  readonly connections: number;
  /** Discards bytes silently, on present and future connections. Both directions by default. */
  drop(direction?: Direction): void;
  /** Keeps bytes, and the closing of a connection, until `restore()`. Both directions by default. */
  hold(direction?: Direction): void;
  /** The same for the present connections alone, in both directions. New ones work. */
  holdPresent(): void;
  /** Resets every connection, and each new one until `restore()`. */
  refuse(): void;
  /** Resets every connection. What was held is lost, and new connections are accepted. */
  reset(): void;
  /** Leads new connections to another server. */
  redirect(url: string): void;
  /** Delivers what was held, forgets the rules that have not fired, and forwards again. */
  restore(): void;
  /** Acts on the next chunk whose bytes, read as Latin-1, match. Resolves with that text once it has. */
  once(direction: Direction, pattern: RegExp, action: Action): Promise<string>;
  close(): Promise<void>;
}

interface Rule {
  direction: Direction;
  pattern: RegExp;
  action: Action;
  fired(text: string): void;
}

/** One direction of one connection. In `held`, `null` is the end of the stream. */
interface Lane {
  direction: Direction;
  from: Socket;
  to: Socket;
  held?: (Buffer | null)[];
  severed?: boolean;
}

const BOTH: Direction[] = ['up', 'down'];

function sever(socket: Socket) {
  if (socket.destroyed) return;
  if (socket.connecting || socket.writableEnded) socket.destroy();
  else socket.resetAndDestroy();
}

function deliver({ to }: Lane, chunk: Buffer | null) {
  if (!to.writable) return;
  if (chunk) to.write(chunk);
  else to.end();
}

/** A TCP proxy on the loopback interface, in front of the server at `url`, that injects network faults. */
export async function startProxy(url: string): Promise<Proxy> {
  let target = new URL(url);
  if (!target.port) throw new Error(`startProxy needs a URL with a port, and got ${target.host}.`);
  const lanes = new Set<Lane>();
  const modes = new Map<Direction, 'drop' | 'hold'>();
  let rules: Rule[] = [];
  let refusing = false;

  function forward(lane: Lane, chunk: Buffer | null) {
    const mode = modes.get(lane.direction);
    if (lane.held || mode === 'hold') (lane.held ??= []).push(chunk);
    else if (mode !== 'drop') deliver(lane, chunk);
  }

  function receive(lane: Lane, chunk: Buffer) {
    const text = rules.length > 0 ? chunk.toString('latin1') : '';
    const rule = rules.find((r) => r.direction === lane.direction && text.search(r.pattern) >= 0);
    if (!rule) return forward(lane, chunk);
    rules = rules.filter((other) => other !== rule);
    if (rule.action === 'hold' || rule.action === 'cut-and-hold') lane.held ??= [];
    if (Buffer.isBuffer(rule.action)) forward(lane, rule.action);
    else if (rule.action !== 'drop' && rule.action !== 'cut-before') forward(lane, chunk);
    if (rule.action === 'hold-after') lane.held ??= [];
    if (rule.action === 'hold-answer') [...lanes].find(({ from }) => from === lane.to)!.held ??= [];
    // The receiver of a `cut-after` sees an orderly end, since a reset could overtake the chunk.
    if (typeof rule.action === 'string' && rule.action.startsWith('cut-')) sever(lane.from);
    rule.fired(text);
  }

  function open(lane: Lane) {
    lanes.add(lane);
    lane.from.setNoDelay(true);
    lane.from.on('data', (chunk: Buffer) => receive(lane, chunk));
    lane.from.on('error', () => {});
    lane.from.on('close', () => {
      if (!lane.severed) forward(lane, null);
    });
    lane.to.on('close', () => {
      if (lane.from.destroyed) lanes.delete(lane);
      else lane.from.once('close', () => lanes.delete(lane));
    });
  }

  function reset() {
    for (const lane of lanes) {
      lane.severed = true;
      lane.held = undefined;
      sever(lane.from);
    }
  }

  const listener = createServer((client) => {
    if (refusing) return sever(client.on('error', () => {}));
    const server = connect(Number(target.port), target.hostname.replace(/^\[|\]$/g, ''));
    open({ direction: 'up', from: client, to: server });
    open({ direction: 'down', from: server, to: client });
  });
  await new Promise<void>((resolve, reject) => listener.on('error', reject).listen(0, '127.0.0.1', resolve));
  const { port } = listener.address() as AddressInfo;
  const own = new URL(url);
  own.host = `127.0.0.1:${port}`;
  const setMode = (mode: 'drop' | 'hold') => (direction?: Direction) => {
    for (const each of direction ? [direction] : BOTH) modes.set(each, mode);
  };

  return {
    url: own.href,
    port,
    get connections() {
      return [...lanes].filter((lane) => lane.direction === 'up' && !lane.from.destroyed).length;
    },
    drop: setMode('drop'),
    hold: setMode('hold'),
    holdPresent: () => lanes.forEach((lane) => (lane.held ??= [])),
    refuse() {
      refusing = true;
      reset();
    },
    reset,
    redirect: (other) => void (target = new URL(other)),
    restore() {
      refusing = false;
      rules = [];
      modes.clear();
      for (const lane of lanes) {
        for (const chunk of lane.held ?? []) deliver(lane, chunk);
        lane.held = undefined;
      }
    },
    once: (direction, pattern, action) => new Promise((fired) => rules.push({ direction, pattern, action, fired })),
    async close() {
      reset();
      await new Promise((resolve) => listener.close(resolve));
    },
  };
}
