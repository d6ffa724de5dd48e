import { existsSync, readdirSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { type StateFile, withLock } from '../../platform/state-file.ts';
import { type JsonObject, toArray, toObject } from '../../util/json.ts';
import { editFile, readConfig, readConfigText, removeIfEmpty } from './config-file.ts';
import {
  type ChangeStatus,
  containsMarker,
  findValue,
  getApplyEdits,
  getChangeStatus,
  getRevertEdits,
  isSameValue,
  revertChanges,
} from './fields.ts';
import type { Installer } from './installer.ts';
import type { ConfigChange, SetupRecord } from './record.ts';
import { applyTextPatch, createTextPatch } from './text-patch.ts';

/**
 * Applies and reverts changes, under the record's lock. A change is recorded before being applied and deleted after
 * being reverted, and its status is read from the file. A kill at any point therefore leaves no unrecorded change.
 */
export class SetupJournal {
  readonly record: SetupRecord;
  readonly #recordFile: StateFile<SetupRecord>;
  readonly #installer: Installer;

  constructor(recordFile: StateFile<SetupRecord>, record: SetupRecord, installer: Installer) {
    this.#recordFile = recordFile;
    this.record = record;
    this.#installer = installer;
  }

  /** Recovers the changes that a kill interrupted. */
  async recover(): Promise<void> {
    for (const change of this.record.changes) {
      if (change.textBefore !== undefined) await this.#installer.recover?.(change, change.textBefore);
      this.#storePatch(change);
    }
  }

  readConfig(file: string): JsonObject {
    return readConfig(this.#installer.getConfigFile(file));
  }

  getStatus(change: ConfigChange): ChangeStatus {
    return this.#isRenamed(change) ? 'edited' : getChangeStatus(this.readConfig(change.file), change.fields);
  }

  referencesLauncher(change: ConfigChange): boolean {
    const values = change.fields.map(({ path }) => findValue(this.readConfig(change.file), path));
    return containsMarker(values, this.record.dir) || this.#isRenamed(change);
  }

  readBaseline(file: string): JsonObject {
    return revertChanges(
      this.readConfig(file),
      this.record.changes.filter((change) => change.file === file),
    );
  }

  /** Returns false if a value that `change` would replace was edited after planning. */
  apply(change: ConfigChange): Promise<boolean> {
    const file = this.#installer.getConfigFile(change.file);
    return this.#withFileLock(change, async () => {
      const text = readConfigText(file.path);
      const config = file.parse(text);
      const isCurrent = change.fields.every(
        ({ path, before, adds, mark }) => adds || mark || isSameValue(findValue(config, path), before),
      );
      if (!isCurrent) return false;
      this.record.changes.push(Object.assign(change, { textBefore: text, madeFile: !existsSync(file.path) }));
      await this.save();
      try {
        if (!(await this.#installer.apply?.(change, text)))
          await editFile(file, text, getApplyEdits(config, change.fields));
      } finally {
        this.#storePatch(change);
      }
      return true;
    });
  }

  /** If the user has edited `change`, only deletes `change` from the record. */
  async revert(change: ConfigChange): Promise<void> {
    const file = this.#installer.getConfigFile(change.file);
    await this.#installer.revert(change, () =>
      this.#withFileLock(change, async () => {
        const text = readConfigText(file.path);
        const config = file.parse(text);
        if (getChangeStatus(config, change.fields) !== 'intact') return;
        await editFile(
          file,
          text,
          getRevertEdits(config, change.fields),
          change.patch && applyTextPatch(text, change.patch),
        );
      }),
    );
    if (change.madeFile) removeIfEmpty(file);
    this.record.changes = this.record.changes.filter((entry) => entry !== change);
    await this.save();
  }

  /** Deletes a record that is disabled and has no changes. */
  async save(): Promise<void> {
    if (this.record.enabled || this.record.changes.length > 0) return this.#recordFile.write(this.record);
    rmSync(this.#recordFile.path, { force: true });
  }

  /** Returns whether the user has renamed the wrapped server's entry. */
  #isRenamed({ kind, name, key, file, fields }: ConfigChange): boolean {
    if (kind !== 'server') return false;
    const servers = toObject(this.readConfig(file)[fields[0]?.path[0] ?? '']);
    const argumentLists = Object.values(servers).map((entry) => toArray(toObject(entry).args));
    return (
      !Object.hasOwn(servers, name) &&
      argumentLists.some((args) => containsMarker(args, this.record.dir) && args.includes(key as string))
    );
  }

  #withFileLock<T>({ file }: ConfigChange, action: () => Promise<T>): Promise<T> {
    return this.#installer.getConfigFile(file).withLock?.(action) ?? action();
  }

  #storePatch(change: ConfigChange): void {
    if (change.textBefore === undefined) return;
    change.patch = createTextPatch(readConfigText(change.file), change.textBefore);
    change.textBefore = undefined;
  }
}

/** Removes the lock and the temporary files that a killed process left beside the record at `path`. */
export async function removeOrphanedRecordFiles(path: string): Promise<void> {
  const dir = dirname(path);
  const listBySuffix = (pattern: RegExp) =>
    (existsSync(dir) ? readdirSync(dir) : []).filter((name) => name.replace(pattern, '!') === `${basename(path)}!`);
  if (listBySuffix(/\.(\d+|lock)$/).length === 0) return;
  await withLock(path, async () => {
    for (const name of listBySuffix(/\.\d+$/)) rmSync(join(dir, name), { force: true });
  });
}
