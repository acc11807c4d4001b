import { findProgram, freePort, startDaemon } from '../servers';

/** PgBouncer in transaction mode, in front of the database at `url`. */
export async function startPgBouncer(url: string, serverConnections: number) {
  const server = new URL(url);
  const [user, password] = [server.username, server.password].map(decodeURIComponent);
  const port = await freePort();
  const settings = [
    '[databases]',
    `* = host=${server.hostname} port=${server.port || 5432}`,
    '[pgbouncer]',
    'listen_addr = 127.0.0.1',
    `listen_port = ${port}`,
    'unix_socket_dir =',
    'auth_type = trust',
    'auth_file = users.txt',
    'pool_mode = transaction',
    `default_pool_size = ${serverConnections}`,
    // Otherwise a client mostly gets its last session again, which would hide state that is left on it.
    'server_round_robin = 1',
  ];
  const daemon = await startDaemon({
    program: await findProgram('pgbouncer'),
    args: ['pgbouncer.ini'],
    port,
    files: { 'pgbouncer.ini': `${settings.join('\n')}\n`, 'users.txt': `"${user}" "${password}"\n` },
    dropRoot: true,
  });
  server.host = `127.0.0.1:${port}`;
  return { url: server.href, stop: daemon.stop };
}
