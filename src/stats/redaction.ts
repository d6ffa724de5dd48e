import { createHmac, randomBytes } from 'node:crypto';
import { sep } from 'node:path';
import { stringify } from 'safe-stable-stringify';
import type { TraceEntry } from '../engine/decisions.ts';
import type { Check, Json, Operation } from '../engine/operation.ts';
import { isLikelySecret } from '../util/secrets.ts';
import { quoteWord } from '../util/text.ts';
import type { StoredEntry, StoredOperation } from './trace-format.ts';

const redactedText = '***';
const maxTextLength = 400;
const maxArguments = 32;
/** `NAME=value` or `-DNAME=value` anywhere in a word, as in `sh -c 'A=b make'`, but not `--option=value`. */
const assignmentPattern = /(?<![-\w])(-?[A-Za-z_]\w*=).*/s;
/** `--option=value`, `-option=value`, or an HTTP header. */
const labelledValuePattern = /^((--?[\w-]+(?==)|[\w-]+(?=: ))[=:] ?)(.*)/s;
const optionPattern = /^--?[\w-]+$/;

/** Removes argument values and secrets from the trace entries of one session. */
export class Redactor {
  /** Never stored, so that a value cannot be recovered from its hash by brute force. */
  readonly #hmacKey = randomBytes(32);
  readonly #redactedOperations = new WeakMap<Operation, StoredOperation>();
  readonly #workspacePrefix: string;

  /** Paths within `workspace` are stored as relative paths. */
  constructor(workspace: string) {
    this.#workspacePrefix = workspace + sep;
  }

  redact(entry: TraceEntry): StoredEntry {
    const redactedRecord: Record<string, unknown> = { ...entry };
    if ('detail' in entry && entry.detail?.startsWith(this.#workspacePrefix)) {
      redactedRecord.detail = entry.detail.slice(this.#workspacePrefix.length);
    }
    for (const [name, value] of Object.entries(redactedRecord)) {
      if (typeof value === 'number') redactedRecord[name] = Math.round(value * 100) / 100;
      else if (typeof value === 'string')
        redactedRecord[name] = truncateText(value.replace(assignmentPattern, `$1${redactedText}`));
    }
    if (entry.type === 'call') redactedRecord.work = entry.work.map((operation) => this.#redactOperation(operation));
    else if ('work' in entry) redactedRecord.work = this.#redactOperation(entry.work);
    return redactedRecord as StoredEntry;
  }

  #redactOperation(operation: Operation): StoredOperation {
    let redactedRecord = this.#redactedOperations.get(operation);
    if (redactedRecord) return redactedRecord;
    if (operation.kind === 'check')
      redactedRecord = { kind: 'check', command: formatRedactedCommand(operation), cwd: operation.cwd };
    else {
      const args = Object.entries(operation.args).slice(0, maxArguments);
      const hashes = Object.fromEntries(args.map(([name, value]) => [truncateText(name), this.#hashValue(value)]));
      redactedRecord = {
        kind: 'read',
        server: truncateText(operation.server),
        tool: truncateText(operation.tool),
        args: hashes,
      };
    }
    this.#redactedOperations.set(operation, redactedRecord);
    return redactedRecord;
  }

  #hashValue(value: Json): string {
    return createHmac('sha256', this.#hmacKey).update(stringify(value)).digest('hex').slice(0, 8);
  }
}

/** Formats a check's command, with inline variable values and probable secrets redacted. */
export function formatRedactedCommand({ env, argv }: Check): string {
  const words = argv.map((word, index) => {
    const previousWord = argv[index - 1] ?? '';
    if (!word.startsWith('-') && optionPattern.test(previousWord) && isLikelySecret('', previousWord))
      return redactedText;
    const [, label, name, value = ''] = word.match(labelledValuePattern) ?? [];
    if (name && isLikelySecret(value, name)) return `${label}${redactedText}`;
    const [prefix = '', variable] = word.split(assignmentPattern);
    if (isLikelySecret(prefix)) return redactedText;
    return variable ? `${prefix}${variable}${redactedText}` : quoteWord(word);
  });
  return truncateText([...Object.keys(env).map((name) => `${name}=${redactedText}`), ...words].join(' '));
}

function truncateText(text: string): string {
  return text.length > maxTextLength ? `${text.slice(0, maxTextLength)}…` : text;
}
