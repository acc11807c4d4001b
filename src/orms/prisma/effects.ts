// What a request of Prisma does to the rows.
import { isRead, isWrite } from '../../sql/statement-text';
import type { Client, Request } from './internals';

const READS = /^(find|aggregate|count|groupBy)/;

export function textOf({ action, args }: Request): string | undefined {
  return action.endsWith('Raw') && typeof args?.query === 'string' ? args.query : undefined;
}

export function writes(request: Request): boolean {
  const text = request.action === 'queryRaw' ? textOf(request) : undefined;
  return text === undefined ? !READS.test(request.action) : isWrite(text);
}

export function reads(request: Request, client: Client): boolean {
  const text = textOf(request);
  if (text !== undefined) return isRead(text);
  const { action, modelName = '', args } = request;
  if (!action.startsWith('create') || args?.include) return true;
  const isColumn = (name: string): boolean =>
    client._runtimeDataModel.models[modelName]?.fields.some(
      (field) => field.name === name && field.kind !== 'object',
    ) ?? false;
  const relations = Object.entries(Object(args?.data) as object).filter(([name]) => !isColumn(name));
  return !Object.keys(args?.select ?? {}).every(isColumn) || (action === 'create' && connects(relations));
}

/** `connect` and `connectOrCreate` look for a row, also inside a nested `create`. */
function connects(value: unknown): boolean {
  if (typeof value !== 'object' || !value || 'toJSON' in value || ArrayBuffer.isView(value)) return false;
  return Object.entries(value).some(([name, each]) => each && (/^connect(OrCreate)?$/.test(name) || connects(each)));
}
