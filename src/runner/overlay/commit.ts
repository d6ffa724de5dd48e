import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { linkSync, rmSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import {
  hasChangedSince,
  isWithin,
  listDescendantPaths,
  readEntryStats,
  readFileSystemTime,
  removeDirectory,
} from '../../platform/files.ts';
import { listMountPoints } from '../../platform/kernel-tables.ts';
import { isHeldOpen } from '../../platform/libc.ts';
import { createYielder } from '../../util/async.ts';
import { JobFailureError } from '../runner.ts';
import { applyStep, getJournalPath, type JournalStep, readSignature, rollBack, writeJournal } from './journal.ts';
import type { Layer } from './layers.ts';
import { type LayerChanges, updateMtimes, type WriteSetEntry } from './write-set.ts';

/** The buffered writes of a finished run. */
export interface WriteSet {
  runDir: string;
  layers: readonly LayerChanges[];
  /** The file system time at the start of the run, in nanoseconds. */
  startedAtNs: bigint;
  /** The entries whose mtime is set to the time of the commit. See `groupByMtime`. */
  mtimeGroups: readonly string[][];
  /** Real entries that the run unlinked. Their other hard links are not expected to receive the new content. */
  unlinkedPaths: ReadonlySet<string>;
  /** Untracked paths, below which a conflict drops only the conflicting write. */
  untrackedPaths: readonly string[];
}

/** Moves `writeSet` into the real directories, or throws and leaves them unchanged. The caller holds `lockFd`. */
export async function commitWriteSet(writeSet: WriteSet, lockFd: number): Promise<void> {
  const { runDir, layers } = writeSet;
  if (layers.length === 0) return;
  const mounts = listMountPoints().sort();
  const getFileSystemId = (path: string) =>
    `${readEntryStats(path)?.dev} ${mounts.findLast((mount) => isWithin(path, mount))}`;
  // A rename cannot cross file systems, so a layer on another file system is first copied to a staging directory there.
  const crossDeviceLayers = layers
    .map(({ layer }) => layer)
    .filter(({ root }) => getFileSystemId(root) !== getFileSystemId(runDir));
  const getStagingPath = (root: string) => join(root, `.speculate-${basename(runDir)}`);
  const staging = crossDeviceLayers.map(({ root }) => getStagingPath(root));
  const stagingJournal = { staging, steps: [], sealedAt: '0' };
  try {
    await updateMtimes(writeSet.mtimeGroups);
    const getStagedRoot = (layer: Layer) =>
      crossDeviceLayers.includes(layer) ? getStagingPath(layer.root) : layer.upper;
    if (crossDeviceLayers.length > 0) {
      writeJournal(runDir, stagingJournal);
      for (const { upper, root } of crossDeviceLayers) await copyDirectory(upper, getStagingPath(root), lockFd);
    }
    const steps: JournalStep[] = [];
    const yieldIfDue = createYielder();
    for (const { layer, change } of layers) {
      for (const step of planSteps(change, getStagedRoot(layer), layer.root, writeSet)) {
        steps.push(step);
        await yieldIfDue();
      }
    }
    // Links are created after planning, because a new link updates the ctime of its file.
    for (const { layer, links } of layers) {
      for (const { path, source } of links) {
        const stagedPath = join(getStagedRoot(layer), relative(layer.root, path));
        rmSync(stagedPath);
        linkSync(source, stagedPath);
      }
    }
    for (const step of steps) if (step.kind === 'move') step.incoming = readSignature(step.spare);
    writeJournal(runDir, { staging, steps, sealedAt: `${await readFileSystemTime(runDir)}` });
    for (const step of steps) {
      applyStep(step);
      await yieldIfDue();
    }
    if (staging.length > 0) writeJournal(runDir, stagingJournal);
  } catch (error) {
    await rollBack(runDir);
    throw error;
  }
  for (const dir of staging) await removeDirectory(dir);
  rmSync(getJournalPath(runDir));
}

/** Uses cp(1), because Node's copy preserves neither hard links nor nanosecond times, and build tools need both. */
async function copyDirectory(source: string, destination: string, lockFd: number): Promise<void> {
  // cp survives a kill of this process, and inherits `lockFd`, so that recovery waits and then removes the whole copy.
  const [exitCode] = await once(
    spawn('/bin/cp', ['-aT', source, destination], { stdio: ['ignore', 'ignore', 'ignore', lockFd] }),
    'exit',
  );
  if (exitCode !== 0)
    throw new JobFailureError({
      reason: 'conflict',
      detail: `the written files could not be copied to ${dirname(destination)}`,
    });
}

/** Plans the steps for `change` against the current state of `path`. Another commit may have created the directory. */
function* planSteps(
  change: WriteSetEntry,
  stagedPath: string,
  path: string,
  writeSet: WriteSet,
): Generator<JournalStep> {
  const realStats = readEntryStats(path);
  if (change.kind === 'merge' && realStats?.isDirectory()) {
    for (const childChange of change.changes)
      yield* planSteps(childChange, join(stagedPath, childChange.name), join(path, childChange.name), writeSet);
    const currentMode = Number(realStats.mode);
    if (change.mode !== undefined && change.mode !== currentMode)
      yield { kind: 'mode', path, from: currentMode, to: change.mode };
    return;
  }
  if (change.kind === 'delete' && !realStats) return;
  const outgoing = readSignature(path);
  const conflict =
    realStats && findConflict([path, ...(realStats.isDirectory() ? listDescendantPaths(path) : [])], writeSet);
  if (!conflict) yield { kind: 'move', path, spare: stagedPath, incoming: '', outgoing };
  else if (!writeSet.untrackedPaths.some((dir) => isWithin(path, dir)))
    throw new JobFailureError({ reason: 'conflict', detail: conflict });
}

/** Returns the reason why the real entries at `paths` must not be replaced, if there is one. */
function findConflict(paths: readonly string[], { startedAtNs, unlinkedPaths }: WriteSet): string | undefined {
  for (const path of paths) {
    if (hasChangedSince(path, startedAtNs)) return `${path} was modified after the run started`;
    const stats = readEntryStats(path);
    if (!stats?.isFile()) continue;
    if (stats.nlink > 1n && !unlinkedPaths.has(path)) return `${path} is hard-linked`;
    if (isHeldOpen(path)) return `${path} is open in another process`;
  }
  return undefined;
}
