import { setTimeout } from 'node:timers/promises';
import { getStateDirectory } from '../config/paths.ts';
import type { Settings } from '../engine/settings.ts';
import { type LearnedPattern, ModelState } from '../predict/model-state.ts';
import { formatCount } from '../util/format.ts';
import {
  commandTimeoutMs,
  type Database,
  formatDatabaseError,
  getDatabasePath,
  hasDatabase,
  isBusyError,
  openDatabase,
  retryDelayMs,
  sessionTimeoutMs,
  withTransaction,
} from './database.ts';
import { ClearGeneration } from './markers.ts';
import {
  importModelFile,
  type ModelKey,
  pruneModels,
  saveModelChanges,
  selectModelRows,
  selectModels,
} from './model-tables.ts';
import { importVersion1Files, listVersion1Files } from './version-1-import.ts';

export interface ModelListing extends ModelKey {
  bytes: number;
  savedAt: number;
  patterns: LearnedPattern[];
}

/** In WAL mode, a read waits only for a concurrent import, recovery or final checkpoint. */
const loadTimeoutMs = 1000;
const saveTimeoutMs = 5000;

/** The model state of every workspace and server, shared by all sessions. */
export class ModelStore {
  /** Messages of failed loads and saves. A session continues without the stored state. */
  readonly errors = new Set<string>();
  readonly #stateDir: string;
  readonly #limits: Settings['state'];
  readonly #getTime: () => number;
  readonly #loadedModels = new Map<string, ModelKey & { state: ModelState }>();
  #generation: ClearGeneration;

  constructor(settings: Settings, getTime = Date.now) {
    this.#stateDir = getStateDirectory(settings);
    this.#limits = settings.state;
    this.#getTime = getTime;
    this.#generation = new ClearGeneration(this.#stateDir);
  }

  getWorkspaceState(path: string): ModelState {
    return this.#getState({ kind: 'workspace', name: path });
  }

  /** A transcript has only a server's name, so `name#digest` also inherits the rows that were learned under `name`. */
  getServerState(identity: string): ModelState {
    const name = identity.match(/^(.+)#\w+$/)?.[1];
    return this.#getState({ kind: 'server', name: identity }, name ? [{ kind: 'server', name }] : []);
  }

  /** Adds the unsaved changes to the database. Never rejects: a failure is added to `errors`. */
  async save(): Promise<void> {
    const deadline = performance.now() + saveTimeoutMs;
    while (this.#loadedModels.values().some(({ state }) => state.hasChanges)) {
      try {
        using database = openDatabase(this.#stateDir, sessionTimeoutMs);
        withTransaction(database, () => this.#writeChanges(database));
      } catch (error) {
        if (!isBusyError(error) || performance.now() > deadline) return this.#recordError(error);
        await setTimeout(retryDelayMs);
      }
    }
  }

  /** Returns every stored model, and a message for each corrupt model and unreadable version 1 file. */
  listModels(): { models: ModelListing[]; errors: string[] } {
    const errors: string[] = [];
    const models = this.#withDatabase(commandTimeoutMs, (database) => {
      errors.push(...this.#importFiles(database));
      return selectModels(database).map((model) => {
        const { rows, corruptCount } = this.#selectRows(database, model);
        const location = `${model.kind} ${model.name} in ${getDatabasePath(this.#stateDir)}`;
        if (corruptCount > 0) errors.push(`Skipped ${formatCount(corruptCount, 'corrupt row')} of ${location}`);
        return { ...model, patterns: new ModelState(rows).listPatterns() };
      });
    });
    return { models: models ?? [], errors: [...this.errors, ...errors] };
  }

  #getState(model: ModelKey, inheritedModels: readonly ModelKey[] = []): ModelState {
    const loadModel = () => {
      const rows = this.#withDatabase(loadTimeoutMs, (database) => {
        if (this.#loadedModels.size === 0) this.#importFiles(database);
        return [model, ...inheritedModels].flatMap((key) => this.#selectRows(database, key).rows);
      });
      return { ...model, state: new ModelState(rows) };
    };
    return this.#loadedModels.getOrInsertComputed(`${model.kind} ${model.name}`, loadModel).state;
  }

  #selectRows(database: Database, model: ModelKey) {
    return selectModelRows(database, model, this.#getTime(), this.#limits.retentionDays);
  }

  #importFiles(database: Database): string[] {
    return importVersion1Files(database, this.#stateDir, 'learning', (path) => importModelFile(database, path));
  }

  #writeChanges(database: Database): void {
    if (this.#generation.isStale) {
      this.#generation = new ClearGeneration(this.#stateDir);
      for (const { state } of this.#loadedModels.values()) state.clear();
    }
    const now = this.#getTime();
    for (const { state, ...model } of this.#loadedModels.values()) {
      if (state.hasChanges) saveModelChanges(database, model, state.takeChanges(), now, this.#limits);
    }
    pruneModels(database, now, this.#limits);
  }

  /** Returns `undefined` on failure, or if nothing is stored: a read does not create an empty database. */
  #withDatabase<T>(busyTimeoutMs: number, action: (database: Database) => T): T | undefined {
    try {
      if (listVersion1Files(this.#stateDir, 'learning').length === 0 && !hasDatabase(this.#stateDir)) return undefined;
      using database = openDatabase(this.#stateDir, busyTimeoutMs);
      return action(database);
    } catch (error) {
      return void this.#recordError(error);
    }
  }

  #recordError(error: unknown): void {
    this.errors.add(formatDatabaseError(this.#stateDir, error));
  }
}
