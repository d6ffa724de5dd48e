// Locates the parts of a JSON text without decoding, so that one part can be replaced and all other bytes preserved.
import { type Json, maxJsonDepth, parseJson } from '../../util/json.ts';

const [quote, backslash, comma, colon] = [0x22, 0x5c, 0x2c, 0x3a];
const [openObject, closeObject, openArray, closeArray] = [0x7b, 0x7d, 0x5b, 0x5d];
const scalarMemberPattern = String.raw`\s*"\w+"\s*:\s*(?:"(?:[^"\\]|\\.)*"|[\w.+-]+)\s*`;
const leadingMembersPattern = new RegExp(String.raw`^\s*\{((?:${scalarMemberPattern},)*)\s*("\w+")?`);
const trailingMembersPattern = new RegExp(String.raw`((?:,${scalarMemberPattern})*)\}\s*$`);

/** Returns an object's members as views of `bytes`, or none for a non-object. The last duplicate key wins. */
export function splitMembers(bytes: Buffer | undefined): Map<string, Buffer> {
  const members = new Map<string, Buffer>();
  const parts = bytes ? splitContainer(bytes, openObject, closeObject) : [];
  for (let index = 0; index + 1 < parts.length; index += 2) {
    const name = parseBytes(parts[index]);
    if (typeof name !== 'string') return new Map();
    members.set(name, parts[index + 1] as Buffer);
  }
  return members;
}

/** Returns an array's elements as views of `bytes`, or none for a non-array. */
export function splitElements(bytes: Buffer | undefined): Buffer[] {
  return bytes ? splitContainer(bytes, openArray, closeArray) : [];
}

export function findMember(bytes: Buffer | undefined, ...path: string[]): Buffer | undefined {
  return path.reduce((part, name) => splitMembers(part).get(name), bytes);
}

/** Returns a copy of `bytes` in which `text` replaces `part`. `part` must be a view of `bytes`. */
export function replacePart(bytes: Buffer, part: Buffer, text: string): Buffer {
  const start = part.byteOffset - bytes.byteOffset;
  return Buffer.concat([bytes.subarray(0, start), Buffer.from(text), bytes.subarray(start + part.length)]);
}

/** Returns undefined if `bytes` is absent or malformed. */
export function parseBytes(bytes: Buffer | undefined): Json | undefined {
  return bytes && (parseJson(bytes.toString()) as Json | undefined);
}

/** Whether every number is unchanged by parsing and serializing. `1.0` and `9007199254740993` are not. */
export function hasRoundTripNumbers(bytes: Buffer): boolean {
  const outsideStrings = bytes
    .toString()
    .replace(/\\./g, '')
    .replace(/"[^"]*"/g, '');
  return (outsideStrings.match(/-?\d[\d.eE+-]*/g) ?? []).every((text) => String(Number(text)) === text);
}

/** Whether arrays and objects nest deeper than `maxJsonDepth`. Scans without decoding, so `bytes` may have any size. */
export function exceedsMaxDepth(bytes: Buffer): boolean {
  for (let offset = 0, depth = 0; offset < bytes.length; offset++) {
    const byte = bytes[offset];
    if (byte === quote) offset = findStringEnd(bytes, offset);
    else if (byte === closeObject || byte === closeArray) depth--;
    else if ((byte === openObject || byte === openArray) && ++depth > maxJsonDepth) return true;
  }
  return false;
}

/** Builds an object from the leading scalar members of `head` and the trailing ones of `tail`, with `0` in between. */
export function createOutline(head: Buffer, tail: Buffer): Buffer {
  const [, leadingText = '', largeMemberName = '""'] = leadingMembersPattern.exec(String(head)) ?? [];
  const trailingText = trailingMembersPattern.exec(String(tail))?.[1] ?? '';
  return Buffer.from(`{${leadingText}${largeMemberName}:0${trailingText}}`);
}

function splitContainer(bytes: Buffer, openByte: number, closeByte: number): Buffer[] {
  const parts: Buffer[] = [];
  let offset = skipSpace(bytes, 0);
  if (bytes[offset] !== openByte) return [];
  do {
    const start = skipSpace(bytes, offset + 1);
    const end = findValueEnd(bytes, start);
    if (end === start) return [];
    parts.push(bytes.subarray(start, end));
    offset = skipSpace(bytes, end);
  } while (bytes[offset] === comma || bytes[offset] === colon);
  return bytes[offset] === closeByte ? parts : [];
}

function findValueEnd(bytes: Buffer, start: number): number {
  let depth = 0;
  for (let offset = start; offset < bytes.length; offset++) {
    const byte = bytes[offset] as number;
    if (byte === quote) offset = findStringEnd(bytes, offset);
    else if (byte === openObject || byte === openArray) depth++;
    else if (byte === closeObject || byte === closeArray) {
      if (depth-- === 0) return offset;
    } else if (depth === 0 && (byte === comma || byte === colon || byte <= 0x20)) return offset;
  }
  return bytes.length;
}

/** Returns the offset of the closing quote. `indexOf` is faster on long plain runs, and a loop among many escapes. */
function findStringEnd(bytes: Buffer, start: number): number {
  let offset = start + 1;
  while (offset < bytes.length) {
    for (const loopEnd = offset + 256; offset < loopEnd; offset++) {
      if (bytes[offset] === quote) return offset;
      if (bytes[offset] === backslash) offset++;
    }
    const searchStart = offset;
    offset = bytes.indexOf(quote, searchStart);
    if (offset < 0) break;
    while (offset > searchStart && bytes[offset - 1] === backslash) offset--;
  }
  return bytes.length;
}

function skipSpace(bytes: Buffer, start: number): number {
  let offset = start;
  while (offset < bytes.length && (bytes[offset] as number) <= 0x20) offset++;
  return offset;
}
