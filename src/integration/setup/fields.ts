// Computes the edits that apply a change to a parsed config file, and those that revert the change. No I/O.
import stringify from 'safe-stable-stringify';
import { UserError } from '../../util/errors.ts';
import { isObject, type Json, type JsonObject, toArray, toObject } from '../../util/json.ts';

export type KeyPath = readonly string[];

/** One key that a change writes. The property names are stored in the setup record. */
export interface ConfigField {
  path: KeyPath;
  /** The length of the prefix of `path` that existed. Tables created below that prefix are removed once empty. */
  existed: number;
  before?: Json;
  /** If undefined, the key is removed. */
  after?: Json;
  /** Replaces `after`: items appended to a list that the user may also append to. */
  adds?: Json[];
  /** Marks a value that Speculate manages. A value that contains this text is removed even after an edit. */
  mark?: string;
}

/** An edit without `value` removes the key. */
export type ConfigEdit = readonly [path: KeyPath, value?: Json];

/** `absent` means that there is nothing to revert. */
export type ChangeStatus = 'intact' | 'absent' | 'edited';

export function isSameValue(first: unknown, second: unknown): boolean {
  return stringify(first) === stringify(second);
}

export function findValue(config: JsonObject, path: KeyPath): Json | undefined {
  return path.reduce<Json | undefined>(
    (value, key) => (Object.hasOwn(toObject(value), key) ? toObject(value)[key] : undefined),
    config,
  );
}

export function createField(
  config: JsonObject,
  path: KeyPath,
  change: Pick<ConfigField, 'after' | 'adds' | 'mark'>,
): ConfigField {
  const existed = path.filter((_, index) => findValue(config, path.slice(0, index + 1)) !== undefined).length;
  const parent = path.slice(0, Math.min(existed, path.length - 1));
  if (!isObject(findValue(config, parent)))
    throw new UserError(`"${parent.join('.')}" in the client's config must be an object.`);
  return { path, existed, ...change, before: change.adds || change.mark ? undefined : findValue(config, path) };
}

export function applyConfigEdits(config: JsonObject, edits: readonly ConfigEdit[]): JsonObject {
  const setValue = (table: JsonObject, [key = '', ...remainingKeys]: KeyPath, value?: Json): JsonObject => {
    const newValue =
      remainingKeys.length > 0 ? setValue(toObject(findValue(table, [key])), remainingKeys, value) : value;
    const { [key]: _, ...siblings } = table;
    return newValue === undefined ? siblings : { ...table, [key]: newValue };
  };
  return edits.reduce((result, [path, value]) => setValue(result, path, value), config);
}

/** The fields of one change share a status, because a partly reverted server entry would not start. */
export function getChangeStatus(config: JsonObject, fields: readonly ConfigField[]): ChangeStatus {
  const replacedFields = fields.filter(({ adds, mark }) => !adds && !mark);
  if (replacedFields.length === 0) return getRevertEdits(config, fields).length > 0 ? 'intact' : 'absent';
  const matchesAll = (getExpected: (field: ConfigField) => unknown) =>
    replacedFields.every((field) => isSameValue(findValue(config, field.path), getExpected(field)));
  if (matchesAll(({ after }) => after)) return 'intact';
  return matchesAll(({ before }) => before) || matchesAll(() => undefined) ? 'absent' : 'edited';
}

/** Returns whether `config` contains every value of `fields`. */
export function isFullyApplied(config: JsonObject, fields: readonly ConfigField[]): boolean {
  return fields.every(({ path, after, adds }) => {
    const value = findValue(config, path);
    return (
      adds?.every((item) => toArray(value).some((element) => isSameValue(item, element))) ?? isSameValue(value, after)
    );
  });
}

export function getApplyEdits(config: JsonObject, fields: readonly ConfigField[]): ConfigEdit[] {
  return fields.map((field) => {
    const { path, after, adds } = field;
    return [path, adds ? [...toArray(removeManagedItems(findValue(config, path), field)), ...adds] : after];
  });
}

export function getRevertEdits(config: JsonObject, fields: readonly ConfigField[]): ConfigEdit[] {
  const edits = fields.flatMap((field): ConfigEdit[] => {
    const value = findValue(config, field.path);
    const restoredValue = field.adds ? removeManagedItems(value, field) : field.before;
    return isSameValue(value, restoredValue) ? [] : [[field.path, restoredValue]];
  });
  if (edits.length === 0) return edits;
  for (const { path, existed } of fields) {
    for (let depth = path.length - 1; depth > existed; depth--) {
      if (isSameValue(findValue(applyConfigEdits(config, edits), path.slice(0, depth)), {}))
        edits.push([path.slice(0, depth)]);
    }
  }
  return edits;
}

/** Returns `config` without `changes`, which are ordered oldest first. */
export function revertChanges(config: JsonObject, changes: readonly { fields: readonly ConfigField[] }[]): JsonObject {
  return changes.reduceRight(
    (result, { fields }) =>
      getChangeStatus(result, fields) === 'intact' ? applyConfigEdits(result, getRevertEdits(result, fields)) : result,
    config,
  );
}

/** Returns the edits that apply the difference from `base` to `current` to `target`. Values only in `target` stay. */
export function computeEditsSince(base?: Json, current?: Json, target?: Json, path: KeyPath = []): ConfigEdit[] {
  if (isSameValue(base, current) || isSameValue(target, current)) return [];
  if (Array.isArray(current) && Array.isArray(target)) {
    const targetOnlyItems = target.filter(
      (item) => ![...toArray(base), ...current].some((element) => isSameValue(item, element)),
    );
    return [[path, [...current, ...targetOnlyItems]]];
  }
  if (!isObject(current) || !isObject(target)) return [[path, current]];
  return Object.keys({ ...toObject(base), ...current }).flatMap((key) => {
    const [baseValue, currentValue, targetValue] = [base, current, target].map((table) =>
      findValue(toObject(table), [key]),
    );
    return computeEditsSince(baseValue, currentValue, targetValue, [...path, key]);
  });
}

export function containsMarker(value: unknown, marker: string): boolean {
  return (stringify(value) ?? '').includes(JSON.stringify(marker).slice(1, -1));
}

function removeManagedItems(
  value: Json | undefined,
  { path, existed, adds = [], mark }: ConfigField,
): Json | undefined {
  if (!Array.isArray(value)) return value;
  const userItems = value.filter(
    (item) => !(mark ? containsMarker(item, mark) : adds.some((managedItem) => isSameValue(item, managedItem))),
  );
  return userItems.length === 0 && value.length > 0 && existed < path.length ? undefined : userItems;
}
