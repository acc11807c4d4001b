import assert from 'node:assert/strict';
import { Client } from 'pg';
import { Shop } from './shop.mjs';

const client = new Client(process.env.DATABASE_URL);
await client.connect();
await client.query(
  'CREATE TABLE stock (sku integer PRIMARY KEY, units integer NOT NULL); INSERT INTO stock VALUES (1, 5)',
);
const outcomes = await Promise.allSettled(Array.from({ length: 20 }, () => new Shop().buy(1)));
const { rows } = await client.query('SELECT units FROM stock');
await client.query('DROP TABLE stock');
const refusals = outcomes.flatMap((each) => (each.status === 'rejected' ? [each.reason.message] : []));
assert.deepEqual(refusals, Array(15).fill('Sold out.'));
assert.deepEqual(rows, [{ units: 0 }]);
console.log('sold 5 of 5 to 20 buyers');
// The example does not close its pool.
process.exit();
