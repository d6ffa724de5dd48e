export interface LearnedPattern {
  pattern: string;
  /** The decayed observation count. The key is frozen in `--json` output. */
  evidence: number;
}

// Frozen: these strings are part of stored row keys.
const patternPrefix = 'pattern\t';
const liveIntervalPrefix = 'live ';
const memberSeparator = ' > ';
const liveIntervalMs = 5 * 60_000;
/** Approximately the number of rows that fit in the default storage limit. */
const maxModelRows = 100_000;

/** Returns the key of a row that `ModelState.getGroup(group)` lists under `member`. */
export function getMemberKey(group: string, member: string): string {
  return group + memberSeparator + member;
}

/**
 * The learned state of one workspace's checks or one server's reads: numeric rows under string keys.
 *
 * Rows change only by addition, so concurrent sessions merge by summing their changes, and the store can decay every
 * number towards zero. Rows hold counts, sums and offsets from a prior. Keys are written to disk, so a key must not
 * contain a result, a prompt, an inline variable value or a possible secret.
 */
export class ModelState {
  readonly #rows = new Map<string, number[]>();
  readonly #groups = new Map<string, Map<string, readonly number[]>>();
  #changes = new Map<string, number[]>();

  constructor(rows: Iterable<[string, number[]]> = []) {
    for (const [key, amounts] of rows) this.#indexRow(key, addRow(this.#rows, key, amounts));
  }

  /** Whether `takeChanges` would return any rows. */
  get hasChanges(): boolean {
    return this.#changes.size > 0;
  }

  get(key: string): readonly number[] | undefined {
    return this.#rows.get(key);
  }

  /** Returns the rows of group `name` by member, so that a caller need not build a full key for each row. */
  getGroup(name: string): ReadonlyMap<string, readonly number[]> | undefined {
    return this.#groups.get(name);
  }

  entries(): Iterable<[string, readonly number[]]> {
    return this.#rows;
  }

  add(key: string, amounts: readonly number[]): void {
    this.#indexRow(key, addRow(this.#rows, key, amounts));
    addRow(this.#changes, key, amounts);
    if (this.#rows.size > maxModelRows) this.#evictRows();
  }

  /** Counts one observation of a pattern. `speculate memory` prints `description`, which must not contain values. */
  recordPattern(description: string): void {
    this.add(patternPrefix + description, [1]);
  }

  /** Returns the patterns that were observed more than once, most frequent first. */
  listPatterns(): LearnedPattern[] {
    return [...this.#rows]
      .filter(([key]) => key.startsWith(patternPrefix))
      .map(([key, [count = 0]]) => ({ pattern: key.slice(patternPrefix.length), evidence: Math.round(count) }))
      .filter(({ evidence }) => evidence > 1)
      .sort((a, b) => b.evidence - a.evidence);
  }

  /** Deletes all rows and unsaved changes. */
  clear(): void {
    this.#rows.clear();
    this.#groups.clear();
    this.#changes.clear();
  }

  /** Returns and resets the sums added since the previous call. */
  takeChanges(): Map<string, number[]> {
    const changes = this.#changes;
    this.#changes = new Map();
    return changes;
  }

  /** Evicts the quarter of the rows with the smallest norm, which bounds memory in a long session or history. */
  #evictRows(): void {
    const sizes = [...this.#rows].map(([key, row]) => ({ key, size: Math.hypot(...row) }));
    for (const { key } of sizes.sort((a, b) => a.size - b.size).slice(0, -0.75 * maxModelRows)) {
      this.#rows.delete(key);
      this.#changes.delete(key);
    }
    this.#groups.clear();
    for (const [key, row] of this.#rows) this.#indexRow(key, row);
  }

  #indexRow(key: string, newRow: readonly number[] | undefined): void {
    const separatorIndex = newRow ? key.indexOf(memberSeparator) : -1;
    if (!newRow || separatorIndex < 0) return;
    const name = key.slice(0, separatorIndex);
    this.#groups
      .getOrInsertComputed(name, () => new Map())
      .set(key.slice(separatorIndex + memberSeparator.length), newRow);
  }
}

/** Adds `amounts` to the row under `key`. Returns the row only if the row is new. */
function addRow(rows: Map<string, number[]>, key: string, amounts: readonly number[]): number[] | undefined {
  const row = rows.get(key);
  if (!row) return rows.set(key, amounts.slice()).get(key);
  for (let i = 0; i < amounts.length; i++) row[i] = (row[i] ?? 0) + (amounts[i] ?? 0);
  return undefined;
}

const getLiveIntervalKey = (wallMs: number) => liveIntervalPrefix + Math.floor(wallMs / liveIntervalMs);

/** Records that a live session was learning at `wallMs`, so that `speculate learn` skips that session's transcript. */
export function recordLiveTime(workspace: ModelState, wallMs: number): void {
  if (!workspace.get(getLiveIntervalKey(wallMs))) workspace.add(getLiveIntervalKey(wallMs), [1]);
}

/** Whether most times in `wallMs` were recorded. A session without Speculate may briefly overlap a live session. */
export function wasObservedLive(workspace: ModelState, wallMs: readonly number[]): boolean {
  return wallMs.filter((time) => workspace.get(getLiveIntervalKey(time))).length > wallMs.length / 2;
}
