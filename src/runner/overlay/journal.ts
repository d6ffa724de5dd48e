import { chmodSync, existsSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { hasChangedSince, listDescendantPaths, readEntryStats, removeDirectory } from '../../platform/files.ts';
import { exchangePaths, renameNoReplace } from '../../platform/libc.ts';
import { JobFailureError } from '../runner.ts';

const journalVersion = 1;

/**
 * Exchanges `path` with the staged path `spare`, which holds the incoming entry before and the outgoing entry after, so
 * nothing is deleted until the whole commit has succeeded. An empty signature means that the entry does not exist.
 */
type MoveStep = { kind: 'move'; path: string; spare: string; incoming: string; outgoing: string };

/** One atomic change to a real path. */
export type JournalStep = MoveStep | { kind: 'mode'; path: string; from: number; to: number };

/** The plan of a commit. The journal file exists only while the commit is unfinished. */
export interface CommitJournal {
  /** Staging directories, for layers on another file system. */
  staging: string[];
  steps: JournalStep[];
  /** A time in nanoseconds that is later than the ctime of every incoming entry. */
  sealedAt: string;
}

/** Returns a signature that differs between entries and changes with a write, but not with a rename. */
export function readSignature(path: string): string {
  const stats = readEntryStats(path);
  return stats ? `${stats.ino} ${stats.mode} ${stats.size} ${stats.mtimeNs}` : '';
}

export function getJournalPath(runDir: string): string {
  return join(runDir, 'journal.json');
}

export function writeJournal(runDir: string, journal: CommitJournal): void {
  const temporaryPath = `${getJournalPath(runDir)}.draft`;
  writeFileSync(temporaryPath, JSON.stringify({ version: journalVersion, ...journal }));
  renameSync(temporaryPath, getJournalPath(runDir));
}

export function applyStep(step: JournalStep): void {
  if (step.kind === 'mode') chmodSync(step.path, step.to);
  else applyMove(step);
}

function applyMove({ path, spare: stagedPath, incoming, outgoing }: MoveStep): void {
  if (incoming && outgoing) exchangePaths(stagedPath, path);
  else if (incoming) renameNoReplace(stagedPath, path);
  else renameNoReplace(path, stagedPath);
  // The file was modified after planning. The rollback of this step restores the modified version.
  if (readSignature(stagedPath) !== outgoing)
    throw new JobFailureError({ reason: 'conflict', detail: `${path} was modified during the commit` });
}

/** Rolls back the unfinished commit in `runDir`, if there is one. Idempotent, and safe to interrupt. */
export async function rollBack(runDir: string): Promise<void> {
  const journalPath = getJournalPath(runDir);
  if (!existsSync(journalPath)) return;
  const text = readFileSync(journalPath, 'utf8');
  // A power failure can truncate the journal. A truncated journal is ignored, so that it does not block later commits.
  if (text.endsWith('}')) {
    const journal: CommitJournal & { version: number } = JSON.parse(text);
    if (journal.version !== journalVersion) throw new Error(`${journalPath} has format version ${journal.version}`);
    for (const step of journal.steps.toReversed()) revertStep(step, BigInt(journal.sealedAt));
    for (const dir of journal.staging) await removeDirectory(dir);
  }
  rmSync(journalPath);
}

/** Reverts `step` only if its path is unchanged since the step was applied. */
function revertStep(step: JournalStep, sealedAt: bigint): void {
  const stats = readEntryStats(step.path);
  if (step.kind === 'mode') {
    if (Number(stats?.mode) === step.to) chmodSync(step.path, step.from);
    return;
  }
  const { path, spare: stagedPath, incoming } = step;
  if (readSignature(path) !== incoming) return;
  if (
    stats?.isDirectory() &&
    [...listDescendantPaths(path)].some((descendant) => hasChangedSince(descendant, sealedAt))
  )
    return;
  const stagedStats = readEntryStats(stagedPath);
  if (incoming && stagedStats) exchangePaths(stagedPath, path);
  else if (incoming) renameNoReplace(path, stagedPath);
  else if (stagedStats && readEntryStats(join(path, '..'))) renameNoReplace(stagedPath, path);
}
