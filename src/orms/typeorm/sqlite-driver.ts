import type { DataSource } from 'typeorm';
import { isSqliteBusy, SqliteControl } from '../../sql/sqlite';
import type { Driver, Source } from './driver';
import { sqliteChannel } from './sqlite-channel';
import { SqliteTurns } from './sqlite-turns';

export function sqliteDriver(dataSource: DataSource, host: Source['host']): Driver {
  const turns = new SqliteTurns(dataSource, host);
  return {
    hasGuard: true,
    singleConnection: true,
    connect: () => turns.exclusiveRunner(),
    recheckInTurn: (runner, check, send) => turns.sharedOf(runner)?.withCheck(check, send) ?? send(),
    isConflict: isSqliteBusy,
    open: (runner, begun) => ({
      control: new SqliteControl(sqliteChannel(dataSource, runner), begun !== undefined, begun?.isolation),
      handBack: begun && turns.takeOver(runner),
    }),
  };
}
