import type { Json, McpRead } from '../../engine/operation.ts';
import type { PredictionRule } from '../../engine/settings.ts';
import { isTooDeep, parseJson, toObject } from '../../util/json.ts';

const defaultRuleLimit = 5;
const selectorPattern = /^\$(args|result|item)(?=$|[.[])/;

type SelectorRoots = Record<'args' | 'result' | 'item', Json | undefined>;

/** Returns the reads that `rule` yields after a call of its trigger, omitting any read with an unmatched selector. */
export function applyRule(rule: PredictionRule, { server, args }: McpRead, result: Json): McpRead[] {
  const roots: SelectorRoots = { args, result, item: undefined };
  const list = rule.forEach === undefined ? [null] : evaluateSelector(rule.forEach, roots);
  if (!Array.isArray(list)) return [];
  return list.slice(0, rule.limit ?? defaultRuleLimit).flatMap((item) => {
    const ruleArgs = substituteSelectors(rule.args ?? {}, { ...roots, item });
    return ruleArgs ? { kind: 'read', server, tool: rule.tool, args: toObject(ruleArgs) } : [];
  });
}

/** Parses a result for rule evaluation. Returns `text` unchanged for invalid or too deeply nested JSON. */
export function parseResult(text: string): Json {
  const value = (parseJson(text) as Json | undefined) ?? text;
  return isTooDeep(value) ? text : value;
}

function substituteSelectors(value: Json, roots: SelectorRoots): Json | undefined {
  if (typeof value === 'string') return selectorPattern.test(value) ? evaluateSelector(value, roots) : value;
  if (value === null || typeof value !== 'object') return value;
  const entries = Object.entries(value).map(([key, child]) => [key, substituteSelectors(child, roots)] as const);
  if (entries.some(([, child]) => child === undefined)) return undefined;
  return (Array.isArray(value) ? entries.map(([, child]) => child) : Object.fromEntries(entries)) as Json;
}

/** Evaluates a `path` such as `$result.items[0].id` or `$result.items.0.id`. */
function evaluateSelector(path: string, roots: SelectorRoots): Json | undefined {
  let value: unknown = roots;
  for (const key of path.slice(1).match(/[^.[\]]+/g) ?? []) {
    if (typeof value !== 'object' || value === null || !Object.hasOwn(value, key)) return undefined;
    value = Reflect.get(value, key);
  }
  return value as Json | undefined;
}
