import { memoize } from '../memoize';
import { UnknownSql } from './server';

export type Expression = { value: string } | { call: string; args: Expression[] };

/** A SELECT with no FROM. AND is a call of `and`, and CASE one of `case` with its conditions and results in turn. */
export interface Select {
  columns: { name: string; expression: Expression }[];
  where: Expression | undefined;
}

function parse(sql: string): Select {
  const tokens = sql.match(/'[^']*'|-?\w+|\S/g)!.slice(1);
  const accept = (token: string): boolean => tokens[0]?.toUpperCase() === token && tokens.shift() !== undefined;
  const expect = (token: string): void => {
    if (!accept(token)) throw new UnknownSql(sql);
  };
  const list = <T>(item: () => T, separator: string): T[] => {
    const items = [item()];
    while (accept(separator)) items.push(item());
    return items;
  };

  function expression(): Expression {
    const args = list(term, 'AND');
    return args.length > 1 ? { call: 'and', args } : args[0];
  }

  function term(): Expression {
    if (accept('NOT')) return { call: 'not', args: [term()] };
    if (accept('CASE')) {
      const args = [];
      while (accept('WHEN') || accept('THEN') || accept('ELSE')) args.push(expression());
      expect('END');
      return { call: 'case', args };
    }
    const token = tokens.shift() ?? '';
    if (/^('|-?\d|true$|false$)/.test(token)) return { value: token.replaceAll("'", '') };
    expect('(');
    const args = tokens[0] === ')' ? [] : list(expression, ',');
    expect(')');
    return { call: token, args };
  }

  const columns = list(() => {
    const parsed = expression();
    return { expression: parsed, name: accept('AS') ? tokens.shift()! : 'call' in parsed ? parsed.call : '?column?' };
  }, ',');
  const where = accept('WHERE') ? expression() : undefined;
  if (tokens.length > 0) throw new UnknownSql(sql);
  return { columns, where };
}

export const parseSelect = memoize(parse);
