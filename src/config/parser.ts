import { closest, distance } from 'fastest-levenshtein';
import { findNodeAtLocation, getNodeValue, type Node, parseTree, printParseErrorCode, visit } from 'jsonc-parser';
import type * as z from 'zod';
import { UserError } from '../util/errors.ts';
import { type Config, configSchema, createJsonSchema, type JsonSchema } from './schema.ts';

type Issue = z.core.$ZodIssue;
type Path = readonly PropertyKey[];
type ErrorFormatter = (offset: number | undefined, message: string, path?: Path) => string;
const maxDepth = 32;
const maxErrorCount = 20;
const parseOptions = { allowTrailingComma: true, allowEmptyContent: true };
const syntaxHints: Record<string, string> = {
  InvalidSymbol: 'Put keys and strings in straight double quotes, and start comments with //.',
  InvalidEscapeCharacter: 'Write a backslash as \\\\, or use / in a path.',
  InvalidUnicode: 'Write a backslash as \\\\, or use / in a path.',
  CommaExpected: 'Add a comma after the previous value.',
};

const typeDescriptions: Record<string, string> = {
  array: 'a list, as in ["a", "b"]',
  boolean: 'true or false, without quotes',
  int: 'an integer',
  number: 'an integer, without quotes or a unit',
  object: 'an object, in { }',
  record: 'an object, in { }',
  string: 'a string in double quotes',
};

/** Yields a message for each of zod's `issues`. No message quotes a value, which could be a secret. */
function* listValidationErrors(issues: readonly Issue[]): Generator<{ path: PropertyKey[]; message: string }> {
  const root = createJsonSchema();
  for (const issue of issues) {
    const schema = issue.path.reduce<JsonSchema | undefined>(findChildSchema, root);
    if (issue.code !== 'unrecognized_keys') yield { path: issue.path, message: formatInvalidValue(issue) };
    else
      for (const key of issue.keys) yield { path: [...issue.path, key], message: formatUnknownKey(key, schema, root) };
  }
}

function findChildSchema(schema: JsonSchema | undefined, segment: PropertyKey): JsonSchema | undefined {
  return schema?.properties?.[String(segment)] ?? schema?.items ?? (schema?.additionalProperties || undefined);
}

function formatUnknownKey(key: string, schema: JsonSchema | undefined, root: JsonSchema): string {
  const validNames = schema?.propertyNames?.enum ?? Object.keys(schema?.properties ?? {});
  const locations = listKeyLocations(key, root, []);
  const suggestion = findSimilarName(key, validNames);
  if (locations.length > 0) return `unknown key here. The key belongs ${locations.join(' or ')}.`;
  return suggestion
    ? `unknown key. Did you mean "${suggestion}"?`
    : `unknown key. The keys here are ${validNames.join(', ')}.`;
}

function listKeyLocations(
  key: string,
  { properties = {}, additionalProperties }: JsonSchema,
  path: string[],
): string[] {
  const children = Object.entries({ ...properties, ...(additionalProperties && { NAME: additionalProperties }) });
  return [
    ...(Object.hasOwn(properties, key) ? [path.length > 0 ? `in ${path.join('.')}` : 'at the top level'] : []),
    ...children.flatMap(([name, child]) => listKeyLocations(key, child, [...path, name])),
  ];
}

function findSimilarName(word: string, validNames: readonly string[]): string | undefined {
  const lowercaseWord = word.slice(0, 100).toLowerCase();
  const names = validNames.map((name) => name.toLowerCase());
  const closestName = closest(lowercaseWord, names);
  const isSimilar =
    distance(lowercaseWord, closestName) <= Math.max(2, closestName.length / 3) ||
    closestName.startsWith(lowercaseWord);
  return isSimilar ? validNames[names.indexOf(closestName)] : undefined;
}

function formatInvalidValue(issue: Issue): string {
  switch (issue.code) {
    case 'invalid_type':
      return `${issue.input === undefined ? 'is missing, and ' : ''}must be ${typeDescriptions[issue.expected] ?? issue.expected}.`;
    case 'invalid_value': {
      const suggestion = typeof issue.input === 'string' && findSimilarName(issue.input, issue.values.map(String));
      const allowedValues = issue.values.map((value) => JSON.stringify(value)).join(' or ');
      return `must be ${allowedValues}.${suggestion && issue.values.length > 1 ? ` Did you mean "${suggestion}"?` : ''}`;
    }
    case 'too_small':
      return ['string', 'array'].includes(issue.origin) ? 'must not be empty.' : `must be at least ${issue.minimum}.`;
    case 'too_big':
      return issue.origin === 'array'
        ? `must have at most ${issue.maximum} items.`
        : `must be at most ${issue.maximum}.`;
    default:
      return `${issue.message}.`;
  }
}

/** Parses the JSONC `text`. Throws a `UserError` with the file, line, key and a suggestion for each error. */
export function parseConfig(text: string, file: string): Config {
  const formatError: ErrorFormatter = (offset, message, path = []) => {
    const line = text.slice(0, offset ?? 0).split(/\r\n?|\n/).length;
    return [`${file}:${line}`, path.join('.'), message]
      .filter(Boolean)
      .join(': ')
      .replace(/\p{Cc}/gu, ' ');
  };
  checkSyntax(text, formatError);
  const tree = parseTree(text, [], parseOptions);
  if (!tree) return {};
  const parsed = configSchema.safeParse(getNodeValue(tree), { reportInput: true });
  if (parsed.success) return parsed.data;
  const lines: string[] = [];
  for (const { path, message } of listValidationErrors(parsed.error.issues)) {
    if (lines.length === maxErrorCount) throw new UserError([...lines, 'Further errors are omitted.'].join('\n'));
    lines.push(formatError(findNearestNode(tree, path).offset, message, path));
  }
  throw new UserError(lines.join('\n'));
}

/** Throws at the first error, before deep nesting can overflow the stack or a duplicate key can hide a deny list. */
function checkSyntax(text: string, formatError: ErrorFormatter): void {
  const keyStack: Set<string>[] = [];
  const onBegin = (offset: number) => {
    if (keyStack.push(new Set()) > maxDepth)
      throw new UserError(formatError(offset, `nested more than ${maxDepth} deep.`));
  };
  const onEnd = () => void keyStack.pop();
  visit(
    text,
    {
      onObjectBegin: onBegin,
      onArrayBegin: onBegin,
      onObjectEnd: onEnd,
      onArrayEnd: onEnd,
      onObjectProperty(key, offset, _length, _line, _column, path) {
        const keys = keyStack.at(-1);
        if (keys?.has(key))
          throw new UserError(formatError(offset, 'duplicate key. Merge the two values.', [...path(), key]));
        keys?.add(key);
      },
      onError(error, offset) {
        const code = printParseErrorCode(error);
        const hint = syntaxHints[code] ?? 'The file must be JSON, with optional comments.';
        throw new UserError(formatError(offset, `${code.replace(/\B[A-Z]/g, ' $&').toLowerCase()}. ${hint}`));
      },
    },
    parseOptions,
  );
}

/** Returns the node at `path` or its closest ancestor, so that a missing key is reported at its parent object. */
function findNearestNode(tree: Node, path: Path): Node {
  return findNodeAtLocation(tree, path as (string | number)[]) ?? findNearestNode(tree, path.slice(0, -1));
}
