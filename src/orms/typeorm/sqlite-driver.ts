import type { DataSource } from 'typeorm';
import { isSqliteBusy, SqliteControl } from '../../sql/sqlite';
import type { Driver } from './driver';
import { sqliteChannel } from './sqlite-channel';
import { SqliteTurns } from './sqlite-turns';

export function sqliteDriver(dataSource: DataSource, isInsideTransaction: () => boolean): Driver {
  const turns = new SqliteTurns(dataSource, isInsideTransaction);
  return {
    hasGuard: true,
    singleConnection: true,
    connect: () => turns.exclusiveRunner(),
    isConflict: isSqliteBusy,
    open: (runner, begun) => ({
      control: new SqliteControl(sqliteChannel(dataSource, runner), begun !== undefined, begun?.isolation),
      handBack: begun && turns.takeOver(runner),
    }),
  };
}
