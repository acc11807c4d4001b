import { InvalidKeyError } from '../errors';
import { quote } from '../support/quote';
import { isKeyPart } from './keys';

type Piece = string | readonly string[];

const TOKEN = /\{\{|\}\}|\{\d+(?:\.[^.{}\s]+)*\}|[{}]|[^{}]+/gy;
const NAMED_PARAMETER =
  /[#$]?\{#?([\p{L}_$][\p{L}\d_$]*)((?:\.[^.{}\s]+)*)\}|(?<![\p{L}\d])#([\p{L}_$][\p{L}\d_$]*)((?:\.[\p{L}\d_$]+)*)/gu;

/** Turns `'coupon:{0.user.id}'` into a function of the arguments, or throws if it is spelled otherwise. */
export function compileTemplate(
  template: unknown,
  owner: string,
): (args: readonly unknown[], method: string) => string {
  if (typeof template !== 'string' || template === '') {
    const message = `${owner}: key must be a template such as 'stock:{0}', a list of them, or a function, not ${quote(template)}.`;
    throw new InvalidKeyError(message);
  }
  refuseParameterNames(template, owner);
  const pieces = Array.from(template.matchAll(TOKEN), ([token]) => toPiece(token, template, owner));
  return (args, method) => {
    let key = '';
    for (const piece of pieces) key += typeof piece === 'string' ? piece : partAt(piece, args, template, method);
    return key;
  };
}

function toPiece(token: string, template: string, owner: string): Piece {
  if (token === '{{' || token === '}}') return token.charAt(0);
  if (token === '{' || token === '}') {
    const message = `${owner}: the key ${quote(template)} has a stray brace. Write {0} for the first argument, and {{ or }} for a brace.`;
    throw new InvalidKeyError(message, { key: template });
  }
  return token.startsWith('{') ? token.slice(1, -1).split('.') : token;
}

function refuseParameterNames(template: string, owner: string): void {
  const names: string[] = [];
  const position = (name: string): number => (names.includes(name) ? names.indexOf(name) : names.push(name) - 1);
  const corrected = template
    .split('{{')
    .map((part) =>
      part.replace(NAMED_PARAMETER, (_, braced?: string, bracedPath?: string, hashed?: string, hashedPath?: string) => {
        return `{${position(braced ?? hashed ?? '')}${bracedPath ?? hashedPath ?? ''}}`;
      }),
    )
    .join('{{');
  if (names.length === 0) return;
  const message =
    `${owner}: the key ${quote(template)} names a parameter, and minifiers change those names. ` +
    `Write its position, counted from 0, as in '${corrected}'; or give a function.`;
  throw new InvalidKeyError(message, { key: template });
}

function partAt(path: readonly string[], args: readonly unknown[], template: string, method: string): string {
  let value: unknown = args;
  for (const step of path) value = (value as Record<string, unknown> | null | undefined)?.[step];
  if (isKeyPart(value)) return String(value);
  const isObject = typeof value === 'object' && value !== null;
  const message =
    `{${path.join('.')}} in the key ${quote(template)} of ${method} is ${isObject ? 'an object' : quote(value)}. ` +
    (isObject
      ? `Name a field of it, as in {${path.join('.')}.id}.`
      : 'Pass a non-empty string, a number or a boolean.');
  throw new InvalidKeyError(message, { key: template });
}
