// Reads a run's writes from its upper layers. Their mtimes are updated at commit, because a build tool would otherwise
// consider a committed file older than an output that was since built from the file's previous version.

import { type BigIntStats, lstatSync, lutimesSync, readdirSync, rmdirSync, rmSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join, relative } from 'node:path';
import { isWithin, readEntryStats } from '../../platform/files.ts';
import { isOpaque, removeOverlayAttributes } from '../../platform/libc.ts';
import { createYielder } from '../../util/async.ts';
import { JobFailureError } from '../runner.ts';
import { createToolchainPattern } from '../toolchains.ts';
import type { Layer } from './layers.ts';

/** An entry of an upper layer. */
export interface UpperEntry {
  path: string;
  mtimeNs: bigint;
}

const preservedMtimes = createToolchainPattern('preservedMtimes');
const mtimeLogs = createToolchainPattern('mtimeLogs');
/** Node sets times with microsecond resolution, from a float that is slightly less precise. */
const mtimeStepMs = 0.002;

const chunkBytes = 2 ** 20;

/** The run's change to one entry. `put` commits the whole upper entry, and `merge` only the changes inside. */
export type WriteSetEntry =
  | { kind: 'put' | 'delete'; name: string }
  | { kind: 'merge'; name: string; mode: number | undefined; changes: WriteSetEntry[] };

export interface LayerChanges {
  layer: Layer;
  change: WriteSetEntry;
  /** New hard links to real files. The upper layer contains copies instead. */
  links: { path: string; source: string }[];
  writtenEntries: UpperEntry[];
}

export interface ReadChangesOptions {
  /** Paths that existed in the upper layers before the command started. */
  prepopulatedPaths: ReadonlySet<string>;
  /** Real files to which the run created hard links. */
  linkedPaths: readonly string[];
  /** Paths that are never committed. */
  excludedPaths: ReadonlySet<string>;
  maxBytes: number;
}

/** Groups by mtime, newest first, the entries whose mtime came from the clock between `startedAtNs` and now. */
export function groupByMtime(writtenEntries: readonly UpperEntry[], startedAtNs: bigint): string[][] {
  if (writtenEntries.some(({ path }) => mtimeLogs.test(path))) return [];
  const now = BigInt(Date.now() + 1) * 1_000_000n;
  const entries = writtenEntries
    .filter(({ path, mtimeNs }) => mtimeNs >= startedAtNs && mtimeNs <= now && !preservedMtimes.test(path))
    .sort((firstEntry, secondEntry) => Number(secondEntry.mtimeNs - firstEntry.mtimeNs));
  return [...Map.groupBy(entries, ({ mtimeNs }) => mtimeNs).values()].map((group) => group.map(({ path }) => path));
}

/** Sets the mtimes of `groups` to just before the current time, preserving their order. */
export async function updateMtimes(groups: readonly string[][]): Promise<void> {
  const [now, yieldIfDue] = [Date.now(), createYielder()];
  for (const [index, paths] of groups.entries()) {
    const seconds = (now - index * mtimeStepMs) / 1000;
    for (const path of paths) {
      lutimesSync(path, seconds, seconds);
      await yieldIfDue();
    }
  }
}

/**
 * Reads the writes of a finished run. Removes overlayfs attributes, and every entry that is not to be committed, from
 * the upper layers, so that a commit only has to rename.
 */
export async function readChanges(layers: readonly Layer[], options: ReadChangesOptions): Promise<LayerChanges[]> {
  const yieldIfDue = createYielder();
  let totalBytes = 0;
  const linkSources = await findLinkedCopies(layers, options.linkedPaths);
  const links: LayerChanges['links'] = [];
  const writtenEntries: UpperEntry[] = [];

  const readChange = async (
    upperPath: string,
    realPath: string,
    name: string,
    isNew: boolean,
  ): Promise<WriteSetEntry | undefined> => {
    await yieldIfDue();
    const stats = lstatSync(upperPath, { bigint: true });
    const isPrepopulated = options.prepopulatedPaths.has(realPath);
    totalBytes += Number(stats.blocks) * 512;
    if (totalBytes > options.maxBytes) {
      throw new JobFailureError({ reason: 'limit', detail: `disk usage exceeds ${options.maxBytes} bytes` });
    }
    const source = linkSources.get(stats.ino);
    if (source && source !== realPath) links.push({ path: realPath, source });
    const isDropped =
      options.excludedPaths.has(realPath) ||
      source === realPath ||
      (!stats.isDirectory() &&
        (isPrepopulated ||
          (!isNew && !source && stats.nlink === 1n && (await isSameFile(upperPath, realPath, stats)))));
    const isWhiteout = stats.isCharacterDevice() && stats.rdev === 0n;
    if (isDropped || isWhiteout) {
      rmSync(upperPath, { recursive: true });
      return isDropped ? undefined : { kind: 'delete', name };
    }
    const replacesEntry = !stats.isDirectory() || (!isPrepopulated && isOpaque(upperPath));
    removeOverlayAttributes(upperPath);
    if (!isPrepopulated) writtenEntries.push({ path: upperPath, mtimeNs: stats.mtimeNs });
    if (!stats.isDirectory()) return { kind: 'put', name };
    const changes: WriteSetEntry[] = [];
    for (const child of readdirSync(upperPath)) {
      const change = await readChange(join(upperPath, child), join(realPath, child), child, isNew || replacesEntry);
      if (change) changes.push(change);
    }
    if (replacesEntry) return { kind: 'put', name };
    if (!isPrepopulated) return { kind: 'merge', name, mode: Number(stats.mode), changes };
    if (changes.length > 0) return { kind: 'merge', name, mode: undefined, changes };
    rmdirSync(upperPath);
    return undefined;
  };

  const layerChanges: LayerChanges[] = [];
  for (const layer of layers) {
    const change = await readChange(layer.upper, layer.root, '', false);
    if (change) layerChanges.push({ layer, change, links: links.splice(0), writtenEntries: writtenEntries.splice(0) });
  }
  return layerChanges;
}

/** Maps the inode of each file that was copied up only as the source of a hard link to the file's real path. */
async function findLinkedCopies(
  layers: readonly Layer[],
  linkedPaths: readonly string[],
): Promise<Map<bigint, string>> {
  const linkSources = new Map<bigint, string>();
  for (const realPath of linkedPaths) {
    const layer = layers.findLast(({ root }) => isWithin(realPath, root));
    const upperPath = layer && join(layer.upper, relative(layer.root, realPath));
    const stats = upperPath && readEntryStats(upperPath);
    if (upperPath && stats && (await isSameFile(upperPath, realPath, stats))) linkSources.set(stats.ino, realPath);
  }
  return linkSources;
}

/** Compares metadata and content, because opening a file for writing causes a copy-up even if nothing is written. */
async function isSameFile(upperPath: string, realPath: string, stats: BigIntStats): Promise<boolean> {
  const realStats = stats.isFile() ? readEntryStats(realPath) : undefined;
  if (!realStats || (['mtimeNs', 'size', 'mode', 'uid', 'gid'] as const).some((key) => realStats[key] !== stats[key]))
    return false;
  await using upperFile = await open(upperPath);
  await using realFile = await open(realPath);
  const files = [upperFile, realFile];
  for (let offset = 0; offset < stats.size; offset += chunkBytes) {
    const length = Math.min(chunkBytes, Number(stats.size) - offset);
    const [upperChunk, realChunk] = await Promise.all(
      files.map((file) => file.read(Buffer.alloc(length), 0, length, offset)),
    );
    if (!upperChunk || !realChunk?.buffer.equals(upperChunk.buffer)) return false;
  }
  return true;
}
