// Servers differ in whether a backslash escapes a quote, whether comments nest, and what `#` means. The text is read
// each way, and a reading that no server would accept is dropped.

/** MySQL runs what is in `/*!`, and to PostgreSQL a `#` within a line is an operator. */
const COMMENT = String.raw`/\*M?!\d*|/\*|--[^\n\r]*|(?<=^|[;\n])[ \t]*#[^\n]*`;
const NAME_CHARACTER = String.raw`[\w\u0080-\uffff]`;
const DOLLAR_QUOTED = String.raw`(?<!${NAME_CHARACTER}|\$)(\$(?!\d)${NAME_CHARACTER}*\$).*?\1`;
const escaped = (quote: string): string =>
  String.raw`${quote}[^${quote}\\]*(?:(?:\\.|${quote}{2})[^${quote}\\]*)*${quote}`;
const noise = (quoted: string): RegExp => new RegExp(`${quoted}|\`[^\`]*\`|${DOLLAR_QUOTED}|${COMMENT}`, 'gs');
const STANDARD = noise(`(?<!${NAME_CHARACTER})[Ee]${escaped("'")}|'[^']*'|"[^"]*"`);
const WITH_ESCAPES = noise(`${escaped("'")}|${escaped('"')}`);
const WITH_HASH_COMMENTS = noise(String.raw`${escaped("'")}|${escaped('"')}|#[^\n]*`);
const MAY_BE_HASH_COMMENT = /#[^>-]/;
const COMMENT_EDGE = /\/\*|\*\//g;
const MAY_NEST = /\/\*.*\/\*/s;
const RUNS_COMMENT = /\/\*M?!/;

/** Each from its first word, without comments and quoted text. `name` replaces each quoted name, which is `$&` in it. */
export function statementsIn(sql: string, name = ' '): string[] {
  const quotings = sql.includes('\\') ? [STANDARD, WITH_ESCAPES] : [STANDARD];
  if (MAY_BE_HASH_COMMENT.test(sql)) quotings.push(WITH_HASH_COMMENTS);
  const nestings = MAY_NEST.test(sql) ? [false, true] : [false];
  const readings = quotings.flatMap((quoting) => nestings.map((nests) => withoutNoise(sql, quoting, nests, name)));
  const sound = readings.length > 1 ? readings.filter((code) => isWellFormed(code, sql)) : [];
  return [...new Set(sound.length > 0 ? sound : readings)]
    .flatMap((code) => code.split(';'))
    .map((statement) => statement.replace(/^[\s(]+/, ''))
    .filter((statement) => statement !== '');
}

function isWellFormed(code: string, sql: string): boolean {
  return !/['"\\]|\/\*/.test(code) && (!code.includes('*/') || RUNS_COMMENT.test(sql));
}

function withoutNoise(sql: string, pattern: RegExp, nests: boolean, name: string): string {
  let code = '';
  let from = 0;
  for (let found; (pattern.lastIndex = from), (found = pattern.exec(sql));) {
    const [text] = found;
    const end = text === '/*' ? endOfComment(sql, pattern.lastIndex, nests) : pattern.lastIndex;
    if (end === undefined) break;
    code += sql.slice(from, found.index) + (/^["`]/.test(text) ? name.split('$&').join(text) : ' ');
    from = end;
  }
  return code + sql.slice(from);
}

function endOfComment(sql: string, from: number, nests: boolean): number | undefined {
  if (!nests) return sql.includes('*/', from) ? sql.indexOf('*/', from) + 2 : undefined;
  COMMENT_EDGE.lastIndex = from;
  for (let depth = 1, edge; (edge = COMMENT_EDGE.exec(sql));) {
    depth += edge[0] === '/*' ? 1 : -1;
    if (depth === 0) return COMMENT_EDGE.lastIndex;
  }
  return undefined;
}
