import { accessSync, constants } from 'node:fs';
import { dirname, join } from 'node:path';
import { getStateDirectory } from '../config/paths.ts';
import type { Settings } from '../engine/settings.ts';
import { computeFileFingerprint, createPrivateDirectory } from '../platform/files.ts';
import { toHashedFileName } from '../platform/git.ts';
import { StateFile } from '../platform/state-file.ts';
import { getErrorMessage, UserError } from '../util/errors.ts';

/** Permits more speculation in a workspace. `command` and `name` are for display, and contain no secrets. */
export type Grant =
  /** The user allowed this command family to be executed speculatively in the worktree. */
  | { kind: 'in-place'; family: string; command?: string }
  /** The client's classifier approved a check of this family. */
  | { kind: 'approved-check'; family: string; command?: string }
  /** The client's classifier allowed this tool in this permission mode. */
  | { kind: 'approved-read'; server: string; tool: string; mode: string }
  /** The agent called this tool under standalone `wrap`. `identity` is an opaque hash of the server. */
  | { kind: 'called-read'; identity: string; tool: string; name?: string }
  | { kind: 'used-server'; server: string };

/** Records a one-time event in a workspace. */
export interface WorkspaceFlag {
  kind: 'check-ran' | 'offer-answered' | 'offer-mentioned' | 'approvals-explained';
}

export type GrantRecord = Grant | WorkspaceFlag;

interface GrantFile {
  workspace: string;
  facts: GrantRecord[];
}

/** Beyond this count, the oldest records are evicted, except the `in-place` grants. */
const maxGrantRecords = 5000;

/** The grants of one workspace. They are stored in the state directory, which a repository cannot write. */
export class GrantStore {
  readonly #workspace: string;
  readonly #file: StateFile<GrantFile>;
  readonly #pendingKeys = new Set<string>();
  #cache = { fingerprint: '', keys: new Set<string>() };

  constructor(settings: Settings, workspace: string) {
    this.#workspace = workspace;
    const path = join(getStateDirectory(settings), 'consent', `${toHashedFileName(workspace)}.json`);
    this.#file = new StateFile(path, 1, (file) => file.facts.every((record) => record.kind));
  }

  /** Reflects writes by any process. Returns false if the file is corrupt, or is read-only and so prevents revocation. */
  has(record: GrantRecord): boolean {
    const key = getGrantKey(record);
    if (this.#pendingKeys.has(key)) return true;
    try {
      accessSync(dirname(this.#file.path), constants.W_OK);
      const fingerprint = computeFileFingerprint([this.#file.path]);
      if (fingerprint !== this.#cache.fingerprint)
        this.#cache = { fingerprint, keys: new Set(this.list().map(getGrantKey)) };
      return this.#cache.keys.has(key);
    } catch {
      return false;
    }
  }

  /** Adds `record` from a session: takes effect immediately, skips an already stored record, and never rejects. */
  async record(record: GrantRecord): Promise<void> {
    if (this.has(record)) return;
    this.#pendingKeys.add(getGrantKey(record));
    await this.add(record).catch(() => {});
    this.#pendingKeys.delete(getGrantKey(record));
  }

  /** This method, `add` and `remove` throw a `UserError` if the file is unusable. */
  list(): GrantRecord[] {
    return this.#file.read()?.facts ?? [];
  }

  async add(...addedRecords: GrantRecord[]): Promise<void> {
    const addedByKey = new Map(
      addedRecords.map((record) => [
        getGrantKey(record),
        'family' in record ? { ...record, family: hashFamily(record.family) } : record,
      ]),
    );
    await this.#updateRecords((records) => {
      const mergedRecords = [
        ...records.filter((record) => !addedByKey.has(getGrantKey(record))),
        ...addedByKey.values(),
      ];
      return mergedRecords.filter(
        (record, index) => index >= mergedRecords.length - maxGrantRecords || record.kind === 'in-place',
      );
    });
  }

  /** Returns the removed records. */
  async remove(shouldRemove: (record: GrantRecord) => boolean): Promise<GrantRecord[]> {
    let removedRecords: GrantRecord[] = [];
    await this.#updateRecords((records) => {
      removedRecords = records.filter(shouldRemove);
      return records.filter((record) => !shouldRemove(record));
    });
    return removedRecords;
  }

  async #updateRecords(transform: (records: GrantRecord[]) => GrantRecord[]): Promise<void> {
    const { path } = this.#file;
    try {
      // In a read-only directory, the lock would be retried for a long time.
      accessSync(createPrivateDirectory(dirname(path)), constants.W_OK);
      await this.#file.update((storedFile) => ({
        workspace: this.#workspace,
        facts: transform(storedFile?.facts ?? []),
      }));
    } catch (error) {
      throw error instanceof UserError ? error : new UserError(`Cannot write ${path}: ${getErrorMessage(error)}`);
    }
  }
}

export function isSameGrantRecord(a: GrantRecord, b: GrantRecord): boolean {
  return getGrantKey(a) === getGrantKey(b);
}

/** A command family may have a secret among its arguments, so only its hash is stored. */
function hashFamily(family: string): string {
  return family.startsWith('#') ? family : `#${toHashedFileName(family)}`;
}

function getGrantKey(record: GrantRecord): string {
  switch (record.kind) {
    case 'in-place':
    case 'approved-check':
      return JSON.stringify([record.kind, hashFamily(record.family)]);
    case 'approved-read':
      return JSON.stringify([record.kind, record.server, record.tool, record.mode]);
    case 'called-read':
      return JSON.stringify([record.kind, record.identity, record.tool]);
    case 'used-server':
      return JSON.stringify([record.kind, record.server]);
    default:
      return record.kind;
  }
}
