import { hashText } from '../../util/hash.ts';
import { fieldHashes } from './stored-names.ts';
import { type FieldHash, type ItemRange, maxValueLength, type ValueIndex } from './values.ts';

const maxScannedLines = 150;
const maxScannedLineLength = 400;
const maxScannedPromptLength = 3000;
/** Only the head and tail of a result are scanned, so the time of a decision does not depend on the result's size. */
const resultHeadLength = 32_768;
const resultTailLength = 600;
const maxJsonTokens = 2500;

const labelledLinePattern = /^\s*(?:[-*+] |\d+[.)] |#+ )?\s*(\[\w+\]|[\w *]{1,30}:(?=[ *]))?[ *]*(.*)/;
const cellSeparatorPattern = /\s*[|\t]\s*| {2,}|,(?! )/;
const spanPattern =
  /`([^`\n]{1,120})`|\*\*([^*\n]{1,120})\*\*|["“]([^"”\n]{1,120})["”]|\B'([^'\n]{1,120})'\B|\[([^\]\n]{1,120})\]\(/g;
const tokenPattern = /https?:\/\/[^\s<>"'`)\]]*[\w/]|[#/.]?\w(?:[\w./:@+-]*\w)?/g;
const titlePattern = /(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]*){1,5}\b/g;
const identifierPattern = /[\d_/@]|\w[.-]\w|^[A-Z]{2,}$/;
const jsonStartPattern = /[[{]\s*["'{]|^\s*\[\s*\d+\s*[,\]]/;
const jsonTokenPattern = /"[^"\\]*(?:\\.[^"\\]*)*"?|'[^'\\]*(?:\\.[^'\\]*)*'?|[{}[\]:]|[\w.+-]+/g;
const paginationCursorPattern = /"(\w{0,20}(?:cursor|next|token)\w{0,20})":\s*"([^"\\]+)"/gi;

/** Adds the values in Markdown or plain text: labelled lines, table cells, marked spans and identifiers. */
function scanText(text: string, values: ValueIndex): void {
  for (const fullLine of text.split('\n', maxScannedLines)) {
    if (values.isFull) return;
    const line = fullLine.slice(0, maxScannedLineLength).trimEnd();
    const item = values.createItem();
    const [, label = '', content = ''] = labelledLinePattern.exec(line) ?? [];
    if (label || content.length <= 80) values.add(fieldHashes.line(label), content, item);
    const cells = content.split(cellSeparatorPattern, 5);
    if (cells.length > 1)
      for (const [column, cell] of cells.entries()) values.add(fieldHashes.cell(column), cell, item);
    addSpans(line, values, item);
    let precedingText = '';
    for (const word of line.match(tokenPattern) ?? []) {
      const isIdentifier = identifierPattern.test(word);
      if (isIdentifier) addIdentifier(word, precedingText, values, item);
      precedingText = isIdentifier ? getValueShape(word) : word;
    }
  }
}

/** Adds the values in `prompt`. Any word may be an argument, so its field depends on the preceding words. */
export function scanPrompt(prompt: string, values: ValueIndex): void {
  const text = prompt.slice(0, maxScannedPromptLength);
  addSpans(text, values);
  for (const title of text.match(titlePattern) ?? []) values.add(fieldHashes.title, title, values.createItem());
  let precedingText = '';
  for (const word of text.match(tokenPattern) ?? []) {
    if (values.isFull) return;
    const item = values.createItem();
    const isIdentifier = identifierPattern.test(word);
    if (isIdentifier) addIdentifier(word, precedingText, values, item);
    else values.add(fieldHashes.wordAfter(precedingText), word, item);
    precedingText = isIdentifier || /^[A-Z]/.test(word) ? `${precedingText.slice(-30)} ${getValueShape(word)}` : word;
  }
}

function addSpans(text: string, values: ValueIndex, item?: ItemRange): void {
  for (const match of text.matchAll(spanPattern)) {
    const groupIndex = match.findLastIndex((group) => group !== undefined);
    values.add(fieldHashes.span(groupIndex), match[groupIndex] ?? '', item ?? values.createItem());
  }
}

function addIdentifier(word: string, precedingText: string, values: ValueIndex, item: ItemRange): void {
  const shape = getValueShape(word);
  const identifierText = shape === 'url' ? removeUrlFragment(word) : word;
  values.add(fieldHashes.shape(shape), identifierText, item);
  if (shape.startsWith('file')) values.add(fieldHashes.file, identifierText, item);
  values.add(fieldHashes.identifierAfter(precedingText), identifierText, item);
  // `#12`, `owner/repo#12` and `https://host/owner/repo/pull/12` hold several arguments.
  const parts = /[#/]/.test(word) ? identifierText.split(/[#/]+/, 8) : [];
  for (const [index, part] of parts.entries()) values.add(fieldHashes.part(index, shape), part, item);
  const number = /^[A-Za-z]+-(\d+)$/.exec(word)?.[1];
  if (number) values.add(fieldHashes.number(shape), number, item);
}

function removeUrlFragment(text: string): string {
  return text.startsWith('http') ? (text.split('#', 1)[0] ?? text) : text;
}

/** Returns the format of `text`: `ENG-12` and `OPS-3456` are both `A-9`. Frozen: the result is hashed into row keys. */
export function getValueShape(text: string): string {
  if (/^https?:/.test(text)) return 'url';
  if (/^\d+$/.test(text)) return text.length < 5 ? '9' : `9x${text.length}`;
  const extension = /\.[a-z]{1,5}$/.exec(text)?.[0];
  if (extension) return `file${extension}`;
  return text
    .slice(0, 40)
    .replace(/[a-zA-Z\d]+/g, (run) =>
      /^\d+$/.test(run) ? '9' : /\d/.test(run) ? 'x' : /^[A-Z]/.test(run) ? 'A' : 'a',
    );
}

/** Adds the values in `result`, which is JSON (possibly truncated or in Python syntax) or text. */
export function scanResult(result: string, values: ValueIndex): void {
  const head = result.slice(0, resultHeadLength);
  const start = head.slice(0, 300).search(jsonStartPattern);
  for (const [, key = '', text = ''] of result.slice(-resultTailLength).matchAll(paginationCursorPattern)) {
    values.add(hashText(key, fieldHashes.root), text, values.createItem());
  }
  scanText(start < 0 ? head : head.slice(0, start), values);
  if (start >= 0) scanJson(head.slice(start), values);
}

/** An object or array that is being scanned. */
interface JsonFrame {
  path: FieldHash;
  /** The field of the next value. */
  field: FieldHash;
  item: ItemRange | undefined;
  /** The current key and its value, in an object whose keys are data. */
  entry?: ItemRange;
}

function scanJson(json: string, values: ValueIndex): void {
  const parentFrames: JsonFrame[] = [];
  let frame: JsonFrame = { path: fieldHashes.root, field: fieldHashes.root, item: undefined };
  let pendingToken = '';
  const tokens = new RegExp(jsonTokenPattern);
  for (let count = 0; count < maxJsonTokens; count++) {
    const token = tokens.exec(json)?.[0];
    if (token === undefined) break;
    if (token === ':') {
      const key = unquoteToken(pendingToken);
      // An object keyed by ids or titles is treated as a list of those keys.
      const isId = /\d\d/.test(key) || (parentFrames.length === 1 && /^[A-Z][a-z]+ [A-Z]/.test(key));
      frame.entry = isId ? values.createItem() : undefined;
      if (frame.entry) values.add(fieldHashes.dataKey(frame.path), key, frame.entry);
      frame.field = isId ? fieldHashes.dataValue(frame.path) : hashText(key, frame.path);
      pendingToken = '';
      continue;
    }
    if (pendingToken) addScalar(pendingToken, frame, json, values);
    if (values.isFull) break;
    pendingToken = '';
    if (token === '{' || token === '[') {
      parentFrames.push(frame);
      frame = { path: frame.field, field: frame.field, item: token === '{' ? values.createItem() : undefined };
    } else if (token === '}' || token === ']') {
      if (frame.item) frame.item.end = values.all.length;
      frame = parentFrames.pop() ?? frame;
    } else pendingToken = token;
  }
  if (pendingToken.length > maxValueLength) addScalar(pendingToken, frame, json, values);
}

function addScalar(token: string, { field, item, entry }: JsonFrame, json: string, values: ValueIndex): void {
  if (token === 'null' || token === 'None') return;
  // Some servers encode their entire result as one JSON string.
  if (token.length > json.length / 2 && token.includes('\\')) scanResult(unquoteToken(token), values);
  else if (token.length <= maxValueLength)
    values.add(field, removeUrlFragment(unquoteToken(token)), entry ?? item ?? values.createItem());
}

function unquoteToken(token: string): string {
  if (token[0] !== '"' && token[0] !== "'") return token;
  const text = token.slice(1, -1);
  if (!text.includes('\\')) return text;
  try {
    return JSON.parse(`"${text}"`);
  } catch {
    return text;
  }
}
