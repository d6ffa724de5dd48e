import type { Settings } from '../engine/settings.ts';
import { StateFile } from '../platform/state-file.ts';
import { isValidRowKey } from '../predict/row-keys.ts';
import { dayMs, formatCount } from '../util/format.ts';
import type { Database } from './database.ts';
import { advanceImportOffset, isTimestamp } from './version-1-import.ts';

export interface ModelKey {
  kind: 'workspace' | 'server';
  /** The workspace's path, or the server's identity. */
  name: string;
}

/** `amounts` are the values at the epoch time `changedAt`. They decay from then on. */
type ModelRow = [key: string, changedAt: number, amounts: readonly number[]];

/** The amounts of a version 1 row are the values at `savedAt`. */
interface Version1Model extends ModelKey {
  savedAt: number;
  rows: [key: string, values: [changedAt: number, ...amounts: number[]]][];
}

const halfLifeMs = 14 * dayMs;
/** The size of a row in the limits. 24 bytes approximate the numeric columns and SQLite's cell header. */
const rowBytesSql = 'octet_length(key) + octet_length(amounts) + 24';

/** Returns the rows of `model` that are within the retention period, decayed to `now`, most recently changed first. */
export function selectModelRows(database: Database, model: ModelKey, now: number, retentionDays: number) {
  // Parsing one JSON document is faster than converting each row to JavaScript values.
  const statement = database.prepare(`
    SELECT '[' || coalesce(group_concat(
      '[' || json_quote(key) || ',' || CAST(changed_at AS INTEGER) || ',' || position || ',' ||
      iif(json_valid(amounts), amounts, 'null') || ']'
    ), '') || ']' AS json
    FROM model_rows JOIN models ON id = model_id WHERE kind = ? AND name = ? AND changed_at >= ?`);
  const { json } = statement.get(model.kind, model.name, now - retentionDays * dayMs) as { json: string };
  const storedRows: [key: string, changedAt: number, position: number, amounts: number[]][] = JSON.parse(json);
  const rows = storedRows
    .filter((row) => isValidRowKey(row[0]) && isNumberArray(row[3]))
    .sort((a, b) => b[1] - a[1] || a[2] - b[2])
    .map((row): [string, number[]] => [row[0], scaleAmounts(row[3], computeDecay(now - row[1]))]);
  const corruptCount = storedRows.length - rows.length;
  return { rows, corruptCount };
}

/** Returns every stored model, most recently saved first. */
export function selectModels(database: Database) {
  const sql = 'SELECT byte_count AS bytes, kind, name, saved_at AS savedAt FROM models ORDER BY saved_at DESC, id DESC';
  return database.prepare(sql).all() as unknown as (ModelKey & { bytes: number; savedAt: number })[];
}

/** Adds `changes` to the rows of `model`, and evicts the least recently changed rows that exceed the limits. */
export function saveModelChanges(
  database: Database,
  model: ModelKey,
  changes: ReadonlyMap<string, readonly number[]>,
  now: number,
  { retentionDays, maxBytes }: Settings['state'],
): void {
  const deleteExpiredSql = `
    DELETE FROM model_rows WHERE model_id = (SELECT id FROM models WHERE kind = ? AND name = ?) AND changed_at < ?`;
  database.prepare(deleteExpiredSql).run(model.kind, model.name, now - retentionDays * dayMs);
  const rows = [...changes].map(([key, amounts]): ModelRow => [key, now, amounts.map(roundAmount)]);
  const { id, byteCount } = upsertModelRows(database, model, rows, now);
  // Half of the limit, so that one heavily used workspace cannot evict every other model.
  if (byteCount <= maxBytes / 2) return;
  const deleteExcessSql = `
    DELETE FROM model_rows WHERE model_id = :id AND key IN (SELECT key FROM (
      SELECT key, sum(${rowBytesSql}) OVER (ORDER BY changed_at DESC, position) AS total
      FROM model_rows WHERE model_id = :id
    ) WHERE total > :maxBytes)`;
  database.prepare(deleteExcessSql).run({ id, maxBytes: maxBytes / 2 });
  updateByteCount(database, id);
}

/** Deletes the models that are past the retention period, and the least recently saved ones beyond `maxBytes`. */
export function pruneModels(database: Database, now: number, { retentionDays, maxBytes }: Settings['state']): void {
  const sql = `
    DELETE FROM models WHERE saved_at < ? OR id IN (SELECT id FROM (
      SELECT id, sum(byte_count) OVER (ORDER BY saved_at DESC, id DESC) AS total FROM models
    ) WHERE total > ?)`;
  database.prepare(sql).run(now - retentionDays * dayMs, maxBytes);
}

/** Imports the valid rows of the version 1 model file at `path`, and then throws if any row is corrupt. */
export function importModelFile(database: Database, path: string): void {
  const isModel = ({ kind, name, savedAt, rows }: Version1Model) =>
    ['workspace', 'server'].includes(kind) && typeof name === 'string' && isTimestamp(savedAt) && Array.isArray(rows);
  const model = new StateFile(path, 1, isModel).read();
  if (!model) return;
  const rows = model.rows.flatMap((row): ModelRow[] => {
    if (typeof row?.[0] !== 'string' || !isValidRowKey(row[0]) || !isNumberArray(row[1])) return [];
    const [key, [changedAt, ...amounts]] = row;
    return [[key, changedAt, scaleAmounts(amounts, 1 / computeDecay(model.savedAt - changedAt))]];
  });
  const isImported = advanceImportOffset(database, `${model.kind} ${model.name} ${model.savedAt}`, 1) > 0;
  if (!isImported) upsertModelRows(database, model, rows, model.savedAt);
  const corruptCount = model.rows.length - rows.length;
  if (corruptCount > 0) throw new Error(`Skipped ${formatCount(corruptCount, 'corrupt row')} in ${path}`);
}

/** `position` preserves the order of `rows`, which breaks ties between predictions. */
function upsertModelRows(database: Database, { kind, name }: ModelKey, rows: readonly ModelRow[], savedAt: number) {
  const upsertModel = database.prepare(`
    INSERT INTO models (kind, name, saved_at, min_position) VALUES (?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET
      saved_at = max(saved_at, excluded.saved_at), min_position = min_position + excluded.min_position
    RETURNING id, min_position AS position`);
  const { id, position } = upsertModel.get(kind, name, savedAt, -rows.length) as { id: number; position: number };
  database.function('add_amounts', (storedJson, addedJson, elapsedMs) =>
    addAmounts(`${storedJson}`, `${addedJson}`, Number(elapsedMs)),
  );
  const upsertRow = database.prepare(`
    INSERT INTO model_rows VALUES (?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET
      amounts = add_amounts(amounts, excluded.amounts, excluded.changed_at - changed_at),
      changed_at = max(changed_at, excluded.changed_at), position = excluded.position`);
  for (const [index, [key, changedAt, amounts]] of rows.entries()) {
    upsertRow.run(id, key, changedAt, position + index, JSON.stringify(amounts));
  }
  return { id, byteCount: updateByteCount(database, id) };
}

function updateByteCount(database: Database, id: number): number {
  const sql = `
    UPDATE models SET byte_count = (SELECT coalesce(sum(${rowBytesSql}), 0) FROM model_rows WHERE model_id = :id)
    WHERE id = :id RETURNING byte_count`;
  return Number(database.prepare(sql).get({ id })?.byte_count);
}

/** Sums two JSON arrays after decaying the older one. `addedJson` is `elapsedMs` newer. A corrupt array counts as zero. */
function addAmounts(storedJson: string, addedJson: string, elapsedMs: number): string {
  const sums = scaleAmounts(parseAmounts(storedJson) ?? [], computeDecay(elapsedMs));
  for (const [index, amount] of (parseAmounts(addedJson) ?? []).entries()) {
    sums[index] = (sums[index] ?? 0) + amount * computeDecay(-elapsedMs);
  }
  return JSON.stringify(sums.map(roundAmount));
}

function parseAmounts(json: string): number[] | undefined {
  try {
    const amounts = JSON.parse(json);
    return isNumberArray(amounts) ? amounts : undefined;
  } catch {
    return undefined;
  }
}

function isNumberArray(value: unknown): boolean {
  return Array.isArray(value) && value.length > 0 && value.every(Number.isFinite);
}

function computeDecay(elapsedMs: number): number {
  return 0.5 ** (Math.max(0, elapsedMs) / halfLifeMs);
}

function scaleAmounts(amounts: readonly number[], factor: number): number[] {
  return amounts.map((amount) => amount * factor);
}

function roundAmount(amount: number): number {
  return Number.isFinite(amount) ? Number(amount.toPrecision(7)) : 0;
}
