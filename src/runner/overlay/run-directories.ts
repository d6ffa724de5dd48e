import { spawn } from 'node:child_process';
import { closeSync, existsSync, mkdtempSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { removeDirectory } from '../../platform/files.ts';
import { tryLockDirectory } from '../../platform/libc.ts';
import { getProgramPath } from '../../platform/package-files.ts';
import { JobFailureError } from '../runner.ts';
import { getJournalPath, rollBack } from './journal.ts';

const lockTimeoutMs = 10_000;
/** The name of a run directory starts with the format version of its contents. */
const runDirectoryName = /^v1-\w{6}$/;

/** Returns the parent of all run directories. The lock on this directory serializes commits. */
export function getRunsDirectory(stateDir: string): string {
  return join(stateDir, 'shadow');
}

/** A run's private directory. The host holds a lock on the directory, so an unlocked directory is an orphan. */
export interface RunDirectory {
  path: string;
  remove(): Promise<void>;
}

export async function withRunsLock<T>(runsDir: string, action: (lock: number) => T | Promise<T>): Promise<T> {
  const deadline = performance.now() + lockTimeoutMs;
  let lock = tryLockDirectory(runsDir);
  for (; lock === undefined; lock = tryLockDirectory(runsDir)) {
    if (performance.now() > deadline) {
      throw new JobFailureError({
        reason: 'busy',
        detail: `the commit lock was held for over ${lockTimeoutMs} ms`,
      });
    }
    await setTimeout(2);
  }
  try {
    return await action(lock);
  } finally {
    closeSync(lock);
  }
}

export async function createRunDirectory(runsDir: string): Promise<RunDirectory> {
  // The runs lock keeps `removeOrphanedRuns` from seeing the new directory before the directory is locked.
  const [path, lock] = await withRunsLock(runsDir, () => {
    const dir = mkdtempSync(join(runsDir, 'v1-'));
    return [dir, tryLockDirectory(dir) as number] as const;
  });
  // If the host is killed, this watchdog recovers at once. A sandbox may keep the agent's shell from writing here.
  const recoverArgv = [process.execPath, getProgramPath('recover'), dirname(runsDir)];
  const watchdog = spawn('/bin/sh', ['-c', 'read _ || exec "$@"', 'sh', ...recoverArgv], {
    cwd: '/',
    env: {},
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  }).on('error', () => {});
  watchdog.unref();
  return {
    path,
    async remove() {
      // A remaining journal means that a rollback failed. The directory then holds user files, and is kept for a retry.
      if (!existsSync(getJournalPath(path))) await removeDirectory(path).catch(() => {});
      closeSync(lock);
      watchdog.stdin?.on('error', () => {}).end('\n');
    },
  };
}

/** Rolls back every commit that a crash interrupted. The caller holds the runs lock, so no commit is in progress. */
export async function rollBackJournals(runsDir: string): Promise<void> {
  for (const dir of listRunDirectories(runsDir)) await rollBack(dir);
}

/** Deletes the directories of runs whose host has exited. */
export async function removeOrphanedRuns(runsDir: string): Promise<void> {
  const orphans = await withRunsLock(runsDir, () =>
    listRunDirectories(runsDir).flatMap((dir) => {
      const lock = lockIfOrphaned(dir);
      return lock === undefined ? [] : { dir, lock };
    }),
  );
  await Promise.allSettled(orphans.map(({ dir, lock }) => removeDirectory(dir).finally(() => closeSync(lock))));
}

function lockIfOrphaned(dir: string): number | undefined {
  try {
    return existsSync(getJournalPath(dir)) ? undefined : tryLockDirectory(dir);
  } catch {
    return undefined; // The host has just removed the directory.
  }
}

function listRunDirectories(runsDir: string): string[] {
  return readdirSync(runsDir)
    .filter((name) => runDirectoryName.test(name))
    .map((name) => join(runsDir, name));
}
