import { combineHashes } from '../../util/hash.ts';
import type { SourceOrigin, ValueSource } from './history.ts';
import type { FeatureValues } from './stored-names.ts';
import type { FieldHash, ScannedValue } from './values.ts';

/** A value, with its source prompt or call. */
export interface ListEntry {
  source: ValueSource;
  value: ScannedValue;
}

/** The agent's progress through one list with one tool. */
export interface ListCursor {
  list: readonly ListEntry[];
  progress: FeatureValues['listState'];
  /** The number of values consumed in total, and in the latest step that consumed any. */
  consumedCount: number;
  stride: number;
  /** The index of the value consumed last, or -1. */
  position: number;
  /** The number of steps since the list appeared or a value was last consumed. */
  idleSteps: number;
}

/** A value that the tool has not consumed. `distance` is 1 for the next value in order, and 0 for a skipped value. */
export interface ListItem extends ListEntry {
  distance: number;
}

const maxListsPerOrigin = 4;
const maxIdleSteps = 14;
/** The maximum number of upcoming and skipped values to consider, for an active and for an idle list. */
const lookaheadLimits = { active: { upcoming: 16, skipped: 6 }, idle: { upcoming: 5, skipped: 3 } };
const maxListItems = 24;

/** The lists in recent sources. The results of sibling calls of one tool form one list, as one longer result would. */
export class ListIndex {
  /** The sibling groups of each origin, most recently used first, each in call order. */
  readonly #siblingGroups = new Map<SourceOrigin, ValueSource[][]>();
  readonly #lists = new Map<number, ListEntry[][]>();
  readonly #step: number;

  /** `sources` are newest first. */
  constructor(sources: readonly ValueSource[], step: number) {
    this.#step = step;
    for (const source of sources) {
      const groups = this.#siblingGroups.get(source.origin) ?? [];
      const latestGroup = groups.at(-1);
      if (latestGroup?.[0]?.step === source.step) latestGroup.unshift(source);
      else groups.push([source]);
      this.#siblingGroups.set(source.origin, groups);
    }
    const getLastUseStep = (group: ValueSource[]) => Math.max(...group.map((source) => source.lastUseStep));
    for (const [origin, groups] of this.#siblingGroups) {
      const recentGroups = groups.filter((group) => step - getLastUseStep(group) <= maxIdleSteps);
      recentGroups.sort((a, b) => getLastUseStep(b) - getLastUseStep(a));
      if (recentGroups.length > 0) this.#siblingGroups.set(origin, recentGroups.slice(0, maxListsPerOrigin));
      else this.#siblingGroups.delete(origin);
    }
  }

  /** Returns a cursor for each list of `field` that `tool` has not exhausted and that is not idle for too long. */
  listCursors(origin: SourceOrigin, field: FieldHash, tool: string): ListCursor[] {
    const siblings = this.#siblingGroups.get(origin);
    if (!siblings) return [];
    const key = combineHashes(origin, field);
    const lists = this.#lists.getOrInsertComputed(key, () => siblings.map((group) => mergeSiblingValues(group, field)));
    return lists
      .map((list) => createListCursor(list, tool, this.#step))
      .filter(({ list, consumedCount, idleSteps }) => consumedCount < list.length && idleSteps <= maxIdleSteps);
  }
}

/** Returns the next values in order, some skipped values, and every value for which `isMentioned` is true. */
export function listCandidateItems(
  { list, position, idleSteps }: ListCursor,
  tool: string,
  isMentioned: (entry: ListEntry) => boolean,
): ListItem[] {
  const listItems: ListItem[] = [];
  const limits = idleSteps > 0 ? lookaheadLimits.idle : lookaheadLimits.active;
  let [distance, skippedCount] = [0, 0];
  for (const [index, entry] of list.entries()) {
    if (entry.value.consumedStepByTool?.has(tool)) continue;
    const isInRange = index > position ? ++distance <= limits.upcoming : ++skippedCount <= limits.skipped;
    if (isInRange || isMentioned(entry)) listItems.push({ source: entry.source, value: entry.value, distance });
    if (listItems.length === maxListItems) break;
  }
  return listItems;
}

function mergeSiblingValues(siblings: readonly ValueSource[], field: FieldHash): ListEntry[] {
  const [source] = siblings;
  if (source && siblings.length === 1) return source.values.listByField(field).map((value) => ({ source, value }));
  const entries = new Map<string, ListEntry>();
  for (const source of siblings) {
    for (const value of source.values.listByField(field)) {
      if (!entries.has(value.text)) entries.set(value.text, { source, value });
    }
  }
  return [...entries.values()];
}

function createListCursor(list: readonly ListEntry[], tool: string, step: number): ListCursor {
  let [consumedCount, stride, position, latestStep] = [0, 0, -1, -1];
  for (const [index, { value }] of list.entries()) {
    const consumedStep = value.consumedStepByTool?.get(tool);
    if (consumedStep === undefined) continue;
    consumedCount++;
    if (consumedStep < latestStep) continue;
    stride = consumedStep > latestStep ? 1 : stride + 1;
    latestStep = consumedStep;
    position = index;
  }
  const idleSteps = Math.max(0, step - (consumedCount > 0 ? latestStep : (list[0]?.source.step ?? 0)));
  const progress = consumedCount > 0 ? (idleSteps > 0 ? 'paused' : 'walking') : idleSteps > 0 ? 'untouched' : 'fresh';
  return { list, progress, consumedCount, stride, position, idleSteps };
}
