const DIGITS = `(${Array.from({ length: 10 }, (_, digit) => `SELECT ${digit} AS n`).join(' UNION ')})`;

/** 100,000 rows, which no socket's buffer holds. */
export const MANY_ROWS = `SELECT REPEAT('x', 500) AS filler FROM ${[...'abcde'].map((name) => `${DIGITS} ${name}`)}`;
