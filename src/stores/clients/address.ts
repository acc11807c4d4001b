// Both kinds of client describe their servers here, so that equal options give equal texts.

export interface Endpoint {
  readonly host?: string | undefined;
  readonly port?: number | undefined;
  readonly path?: string | undefined;
}

export function serverAddress({ host, port, path }: Endpoint, db: number | undefined, keyPrefix: string): string {
  return JSON.stringify([path ?? [host ?? 'localhost', port ?? 6379], db ?? 0, keyPrefix]);
}

export function sentinelAddress(name: string | undefined, db: number | undefined, keyPrefix: string): string {
  return JSON.stringify([name, db ?? 0, keyPrefix]);
}

/** A node may be a URL, or only a port. */
export function clusterAddress(nodes: readonly (Endpoint | string | number)[], keyPrefix: string): string {
  return JSON.stringify([nodes.map(endpointOf).map(({ host, port }) => ({ host, port })), null, keyPrefix]);
}

function endpointOf(node: Endpoint | string | number): Endpoint {
  if (typeof node === 'object') return node;
  const url = String(node).includes('://') ? String(node) : `redis://${node}`;
  if (typeof node === 'number' || !URL.canParse(url)) return { host: String(node) };
  const { hostname, port } = new URL(url);
  return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port || 6379) };
}
