// The record of what `on` has changed for one client. The property names are a stored format.
// A `sync` without work loads little more than this module.
import { hash } from 'node:crypto';
import type { InstallOptions } from '../../config/overrides.ts';
import { computeFileFingerprint } from '../../platform/files.ts';
import { getProgramPath } from '../../platform/package-files.ts';
import { StateFile } from '../../platform/state-file.ts';
import type { ConfigField } from './fields.ts';
import type { TextPatch } from './text-patch.ts';

/** The client that a record belongs to. */
export interface RecordOwner {
  /** The record is stored beside the client's config, because the record may quote secrets from that config. */
  getRecordPath(): string;
  /** Returns the server entries, if their file changes too often for its fingerprint to be useful. */
  readServerState?(): Promise<unknown[]>;
}

export interface ChangeTarget {
  /** A `copy` is a wrapped entry in the user's config that overrides a server in a project's shared config. */
  kind: 'plugin' | 'hooks' | 'hook-server' | 'variable' | 'server' | 'copy';
  name: string;
  project?: string;
}

export interface ConfigChange extends ChangeTarget {
  file: string;
  fields: ConfigField[];
  /** Identifies a server in the launcher. */
  key?: string;
  /** The key of the credentials that a wrapped server uses. */
  login?: string;
  /** Restores the file's previous text. */
  patch?: TextPatch;
  /** The file's previous text. Stored from just before the write until `patch` is computed. */
  textBefore?: string;
  madeFile?: boolean;
  /** Whether `off` has reported the change as a conflict. */
  reported?: boolean;
}

export interface SkippedServer {
  name: string;
  project?: string;
  why: string;
  /** Defined if the server was skipped because a probe failed. */
  probe?: 'login' | 'unreachable';
}

export interface SetupRecord {
  enabled: boolean;
  choices: InstallOptions & { wrap: boolean };
  binary: string;
  /** Contains the launcher, and the other files that the client's config refers to. */
  dir: string;
  /** The paths that `on` used. A client's servers and hooks may not inherit these variables. */
  locations: { SPECULATE_STATE_DIR: string; SPECULATE_CONFIG: string };
  /** The user's shell startup variables at the time of `on`. */
  shell: Record<string, string | undefined>;
  /** Ordered oldest first. */
  changes: ConfigChange[];
  skipped: SkippedServer[];
  /** Undefined during an update. `sync` has no work until the fingerprint in `stamp` differs or `retryAt` has passed. */
  synced?: { files: string[]; wraps: boolean; stamp: string; retryAt?: number };
}

export function openRecordFile(client: RecordOwner): StateFile<SetupRecord> {
  return new StateFile(
    client.getRecordPath(),
    1,
    ({ changes, dir }) => typeof dir === 'string' && changes.every(({ fields }) => fields),
  );
}

/** Returns true for an unreadable record, so that the full `sync` reports the error. */
export async function needsSync(clients: readonly RecordOwner[]): Promise<boolean> {
  try {
    for (const client of clients) {
      const record = openRecordFile(client).read();
      if (record?.enabled && !(await isSynced(client, record))) return true;
    }
    return false;
  } catch {
    return true;
  }
}

export async function isSynced(client: RecordOwner, { synced }: SetupRecord): Promise<boolean> {
  if (!synced || Date.now() > (synced.retryAt ?? Number.POSITIVE_INFINITY)) return false;
  return synced.stamp === (await computeSyncFingerprint(client, synced));
}

/** The fingerprint changes with `files`, with an upgrade of Speculate or Node, and with the client's server state. */
export async function computeSyncFingerprint(
  client: RecordOwner,
  { files, wraps }: { files: readonly string[]; wraps: boolean },
): Promise<string> {
  const paths = [getProgramPath('speculate'), process.execPath, ...files];
  const servers = (wraps && (await client.readServerState?.())) || [];
  return hash('sha256', JSON.stringify([paths, computeFileFingerprint(paths), servers]));
}
