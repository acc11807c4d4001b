export interface ConnectionSettings {
  readonly url?: string | undefined;
  readonly host?: string | undefined;
  readonly port?: number | string | undefined;
  readonly database?: unknown;
}

const DEFAULT_PORTS: Record<string, number> = { postgres: 5432, postgresql: 5432, mysql: 3306, mariadb: 3306 };
const URL_PARTS = /^[^/]*\/\/(?:.*@)?([^/?]*?)(?::(\d+))?(?:\/([^?]*))?(?:\?.*)?$/;

/** One spelling for the usual ways to name a database. See `Database.address`. */
export function addressOf(dialect: string, settings: ConnectionSettings): string | undefined {
  const [, urlHost, urlPort, urlDatabase] = URL_PARTS.exec(settings.url ?? '') ?? [];
  const host = (urlHost || settings.host || 'localhost')
    .toLowerCase()
    .replace(/^(127\.0\.0\.1|\[?::1]?)$/, 'localhost');
  const port = urlPort ?? settings.port ?? DEFAULT_PORTS[dialect];
  const database = urlDatabase || settings.database;
  if (typeof database !== 'string') return settings.url && `${host}:${port}/`;
  return database === ':memory:' ? undefined : `${host}:${port}/${database}`;
}
