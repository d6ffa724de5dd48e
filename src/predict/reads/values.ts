/** Identifies where values occur: a JSON path, a line label or a token shape. Hashed, because keys can be data. */
export type FieldHash = number;

/** The values of one JSON object or one line, as a range of `ValueIndex.all`. */
export interface ItemRange {
  start: number;
  end: number;
}

/** A token of a prompt or a result that could become an argument. */
export interface ScannedValue {
  readonly text: string;
  readonly field: FieldHash;
  readonly item: ItemRange;
  /** The index among the distinct values of the field, or -1 for a duplicate. */
  readonly rank: number;
  /** The latest step in which each tool was called with this value. */
  consumedStepByTool?: Map<string, number>;
  /** Cached features. */
  distinguishingHashes?: readonly number[];
  uniformFlagHashes?: readonly number[];
  shape?: string;
}

const maxValuesPerSource = 600;
export const maxValueLength = 300;

/** The values of one prompt or call, indexed by field and by text. */
export class ValueIndex {
  readonly all: ScannedValue[] = [];
  readonly #byField = new Map<FieldHash, ScannedValue[]>();
  readonly #byText = new Map<string, ScannedValue[]>();

  get isFull(): boolean {
    return this.all.length >= maxValuesPerSource;
  }

  /** Returns an empty item, which `add` extends. */
  createItem(): ItemRange {
    return { start: this.all.length, end: this.all.length };
  }

  add(field: FieldHash, text: string, item: ItemRange): void {
    if (this.isFull || text === '' || text.length > maxValueLength) return;
    const sameTextValues = this.#byText.getOrInsert(text, []);
    const sameFieldValues = this.#byField.getOrInsert(field, []);
    const isDuplicate = sameTextValues.some((value) => value.field === field);
    const value: ScannedValue = {
      text,
      field,
      item,
      rank: isDuplicate ? -1 : sameFieldValues.length,
      consumedStepByTool: undefined,
      distinguishingHashes: undefined,
      uniformFlagHashes: undefined,
      shape: undefined,
    };
    item.end = this.all.push(value);
    if (isDuplicate) return;
    sameTextValues.push(value);
    sameFieldValues.push(value);
  }

  listByField(field: FieldHash): readonly ScannedValue[] {
    return this.#byField.get(field) ?? [];
  }

  listByText(text: string): readonly ScannedValue[] {
    return this.#byText.get(text) ?? [];
  }

  listByItem({ start, end }: ItemRange, limit = maxValuesPerSource): ScannedValue[] {
    return this.all.slice(start, Math.min(end, start + limit));
  }
}
