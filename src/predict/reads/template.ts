import { stringify } from 'safe-stable-stringify';
import type { Json, JsonObject } from '../../engine/operation.ts';
import { BoundedMap } from '../../util/collections.ts';
import { hashText } from '../../util/hash.ts';
import { isLikelySecret } from '../../util/secrets.ts';
import type { ModelState } from '../model-state.ts';
import { constantKeyPrefix } from '../row-keys.ts';
import { findLatestArgument, type SourceOrigin, type ValueSource } from './history.ts';
import type { ListEntry } from './lists.ts';
import type { FieldHash } from './values.ts';

/** An argument taken from a prompt or an earlier call. */
export interface SourceBinding {
  from: 'source';
  origin: SourceOrigin;
  field: FieldHash;
  as: 'string' | 'number' | 'list';
  /** The text before the value: another value of the same source with a separator, or a constant. */
  prefix?: { field: FieldHash; separator: string } | { constant: number };
  suffix?: '/';
}

/** The source of one argument. A binding contains no value: a constant is referenced by its hash. */
export type ArgumentBinding =
  | SourceBinding
  | { from: 'constant'; constant: number }
  /** The value in the latest call to this server that had the argument, or in the latest call of this tool. */
  | { from: 'server' | 'tool' }
  /** Pagination: the tool's latest value plus `by`. */
  | { from: 'counting'; by: number };

/** A pattern for calling a tool. Frozen: its JSON is a row key, including the names, order and tags of its bindings. */
export interface CallTemplate {
  tool: string;
  args: [name: string, binding: ArgumentBinding][];
  /** The index of the iterated argument, which ranges over a list and yields one prediction for each value. */
  lead?: number;
}

export interface BindingContext {
  server: string;
  /** Newest first. */
  sources: readonly ValueSource[];
  constants: ConstantTable;
}

/** Frozen: the prefix of a stored row key. */
const firstUseKeyPrefix = 'read seen\t';
const maxConstantLength = 200;

export function findIteratedBinding({ args, lead }: CallTemplate): SourceBinding | undefined {
  const binding = lead === undefined ? undefined : args[lead]?.[1];
  return binding?.from === 'source' ? binding : undefined;
}

/** Returns the arguments that `template` yields for `entry`, or `undefined` if a binding cannot be resolved. */
export function fillTemplate(
  template: CallTemplate,
  context: BindingContext,
  entry?: ListEntry,
): JsonObject | undefined {
  const entries: [string, Json][] = [];
  for (const [name, binding] of template.args) {
    const value =
      binding.from === 'source'
        ? resolveSourceBinding(binding, context, entry)
        : resolveHistoryBinding(name, binding, template.tool, context);
    if (value === undefined) return undefined;
    entries.push([name, value]);
  }
  return Object.fromEntries(entries);
}

function resolveHistoryBinding(
  name: string,
  binding: Exclude<ArgumentBinding, SourceBinding>,
  tool: string,
  context: BindingContext,
): Json | undefined {
  if (binding.from === 'constant') return context.constants.get(binding.constant);
  const { sources, server } = context;
  const latestValue = findLatestArgument(sources, name, server, binding.from === 'server' ? undefined : tool);
  if (binding.from !== 'counting') return latestValue;
  return typeof latestValue === 'number' ? latestValue + binding.by : undefined;
}

function resolveSourceBinding(binding: SourceBinding, context: BindingContext, entry?: ListEntry): Json | undefined {
  const { origin, field, as, prefix, suffix = '' } = binding;
  const sameOriginEntry = entry?.source.origin === origin ? entry : undefined;
  const values = (sameOriginEntry?.source ?? context.sources.find((source) => source.origin === origin))?.values;
  if (!values) return undefined;
  const findText = (field: FieldHash) => {
    if (sameOriginEntry?.value.field === field) return sameOriginEntry.value.text;
    const siblingValue =
      sameOriginEntry && values.listByItem(sameOriginEntry.value.item).find((value) => value.field === field);
    return (siblingValue ?? values.listByField(field)[0])?.text;
  };
  const baseText = findText(field);
  const prefixText = !prefix
    ? ''
    : 'field' in prefix
      ? findText(prefix.field)?.concat(prefix.separator)
      : context.constants.get(prefix.constant);
  if (baseText === undefined || typeof prefixText !== 'string') return undefined;
  const text = prefixText + baseText + suffix;
  if (as === 'number') return String(Number(text)) === text ? Number(text) : undefined;
  return as === 'list' ? [text] : text;
}

/** The recurring argument values of one server. Stored per workspace, so that no other workspace can send them. */
export class ConstantTable {
  readonly #workspace: ModelState;
  readonly #prefix: string;
  readonly #valuesById = new BoundedMap<number, Json>(2000);

  constructor(workspace: ModelState, identity: string) {
    this.#workspace = workspace;
    this.#prefix = `${constantKeyPrefix}${hashText(identity)}\t`;
    for (const [key] of workspace.entries()) {
      if (!key.startsWith(this.#prefix)) continue;
      const json = key.slice(this.#prefix.length);
      this.#valuesById.set(hashText(json), JSON.parse(json));
    }
  }

  get(id: number): Json | undefined {
    return this.#valuesById.get(id);
  }

  /**
   * Counts a use of `value` and returns its id, unless `value` cannot be a constant. A value is stored on its
   * second use. A use that `isQuoted` from a prompt, a result or a recent call does not count.
   */
  recordUse(name: string, value: Json, isQuoted: boolean): number | undefined {
    const json = stringify(value);
    if (json.length > maxConstantLength || isLikelySecret(json, name)) return undefined;
    const id = hashText(json);
    if (isQuoted) return this.#valuesById.has(id) ? id : undefined;
    this.#valuesById.set(id, value);
    const firstUseKey = firstUseKeyPrefix + hashText(json, hashText(this.#prefix));
    if (this.#workspace.get(firstUseKey)) this.#workspace.add(this.#prefix + json, [1]);
    else this.#workspace.add(firstUseKey, [1]);
    return id;
  }
}
