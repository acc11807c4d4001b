const MAX_ENTRIES = 20_000;

/** Starts afresh when it is full: time limits are part of SQL texts, so there is no end to their variety. */
export function memoize<T>(compute: (text: string) => T): (text: string) => T {
  const known = new Map<string, T>();
  return (text) => {
    if (known.size > MAX_ENTRIES) known.clear();
    let value = known.get(text);
    if (value === undefined) known.set(text, (value = compute(text)));
    return value;
  };
}
