import { existsSync, readFileSync, realpathSync, rmSync } from 'node:fs';
import { applyEdits, modify, type ParseError, parse } from 'jsonc-parser';
import { writeFileAtomic } from '../../platform/file-writing.ts';
import { getErrorMessage, UserError } from '../../util/errors.ts';
import { isObject, type JsonObject, parseJson } from '../../util/json.ts';
import { applyConfigEdits, type ConfigEdit, isSameValue } from './fields.ts';

/** One of a client's config files. */
export interface ConfigFile {
  path: string;
  /** A parse error quotes nothing of `text`, which may contain secrets. */
  parse(text: string): JsonObject;
  /** `text` is the content that `edits` were computed for. */
  write(edits: readonly ConfigEdit[], text: string): Promise<void>;
  /** Runs `action` under the client's lock on the file, if the client has one. */
  withLock?<T>(action: () => Promise<T>): Promise<T>;
}

/** Returns an empty string for a missing file. Preserves a byte order mark. */
export function readConfigText(path: string): string {
  try {
    return existsSync(path) ? readFileSync(path, 'utf8') : '';
  } catch (error) {
    throw new UserError(`Cannot read ${path}: ${getErrorMessage(error)}`);
  }
}

export function readConfig(file: ConfigFile): JsonObject {
  return file.parse(readConfigText(file.path));
}

/** Follows a symbolic link, and keeps the file's mode and owner. */
function writeConfigText(path: string, text: string): Promise<void> {
  return writeFileAtomic(path, text, existsSync(path) ? {} : { mode: 0o600 });
}

/**
 * Applies `edits`. A client's writer drops the comments and layout of the changed entries, so `preferredText` is
 * written instead if both texts parse to the same result.
 */
export async function editFile(file: ConfigFile, text: string, edits: readonly ConfigEdit[], preferredText?: string) {
  if (edits.length === 0) return;
  if (preferredText === undefined || !matchesParsedText(file, preferredText, applyConfigEdits(file.parse(text), edits)))
    await file.write(edits, text);
  else await writeConfigText(file.path, preferredText);
}

/** Removes the target of a symbolic link, and keeps the link, which the user created. */
export function removeIfEmpty({ path }: ConfigFile): void {
  if (existsSync(path) && /^\s*(\{\s*\}\s*)?$/.test(readConfigText(path))) rmSync(realpathSync(path));
}

function matchesParsedText(file: ConfigFile, text: string, config: JsonObject): boolean {
  try {
    return isSameValue(file.parse(text), config);
  } catch {
    return false;
  }
}

/** Edits the JSON text directly. A client's CLI cannot replace an entry atomically, and drops unknown keys. */
export function createJsonConfigFile(path: string): ConfigFile {
  let lastParse = { text: '', config: {} };
  return {
    path,
    parse(text) {
      if (text === lastParse.text) return lastParse.config;
      const body = stripBom(text);
      const parsedValue = parseJson(body.trim() || '{}');
      if (parsedValue === undefined) {
        const rule = 'the client takes only plain JSON, without comments or trailing commas';
        throw new UserError(`Cannot read ${path}, line ${findSyntaxErrorLine(body)}: ${rule}`);
      }
      if (!isObject(parsedValue)) throw new UserError(`Cannot read ${path}: the top-level value must be an object`);
      lastParse = { text, config: parsedValue };
      return lastParse.config;
    },
    write(edits, text) {
      const body = stripBom(text);
      const formattingOptions = { insertSpaces: !/^\t/m.test(body), tabSize: 2 };
      const applyEdit = (currentText: string, [keys, value]: ConfigEdit) =>
        applyEdits(currentText, modify(currentText, [...keys], value, { formattingOptions }));
      return writeConfigText(path, text.slice(0, text.length - body.length) + edits.reduce(applyEdit, body));
    },
  };
}

function stripBom(text: string): string {
  return text.replace(/^\uFEFF/, '');
}

/** The built-in parser's message would quote the file. */
function findSyntaxErrorLine(body: string): number {
  const errors: ParseError[] = [];
  parse(body, errors, { disallowComments: true });
  return body.slice(0, errors[0]?.offset).split('\n').length;
}
