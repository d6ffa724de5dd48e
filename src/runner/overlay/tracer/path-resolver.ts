import { type BigIntStats, readlinkSync } from 'node:fs';
import { dirname } from 'node:path';
import { isAtOrAfter, isWithin, readEntryStats } from '../../../platform/files.ts';
import { JobFailureError, throwViolation } from '../../runner.ts';
import { computeListingDigest, getEntryVersion, type ReadSetEntry } from '../../validation/read-set.ts';
import type { TraceRequest } from './protocol.ts';

/**
 * How a path is mounted in the sandbox. `layer`: copy-on-write. `untracked`: copy-on-write, but not in the read set.
 * `read-only` and `system` (/sys): read-only. `proc`, `device` and `hidden`: replaced by a private mount.
 */
export type MountKind = 'layer' | 'untracked' | 'read-only' | 'system' | 'proc' | 'device' | 'hidden';

/** A node in the tree of all paths that the run has accessed. */
export interface PathNode {
  readonly path: string;
  readonly parent: PathNode | undefined;
  readonly mountKind: MountKind;
  /** The root of the layer that covers the path. */
  readonly layer: string | undefined;
  /** The real entry at the first access, and its target if the entry is a symlink. */
  readonly lowerStats: BigIntStats | undefined;
  readonly target: string | undefined;
  /** A directory that exists only in the overlay. See `Layout.precreatedDirs`. */
  isPrecreated?: boolean;
  children?: Map<string, PathNode>;
  listing?: { digest: string; ctime: bigint | undefined };
  /** The read set has a `times` entry, or an `unlocked` entry, for the path. */
  hasTimesEntry?: boolean;
  hasLockEntry?: boolean;
  /** The run has attempted to modify the entry. */
  isWritten?: boolean;
  /** The run has attempted to remove the entry, or to replace the entry by a rename. */
  isUnlinked?: boolean;
  /** The run may have created or removed a symlink at or below the path. */
  hasChangedSymlinks?: boolean;
}

const maxSymlinks = 40;
/** The symlinks under /proc that point back into the file system. */
const procSymlink = /^(self|thread-self|\d+)\/(cwd|root|exe|fd\/\d+)(?:\/|$)/;

/** Resolves paths as the kernel does, and records a read set entry for each component. */
export class PathResolver {
  readonly #request: TraceRequest;
  readonly #startedAtNs: bigint;
  readonly #recordEntry: (entry: ReadSetEntry) => void;
  readonly #mountKinds: Map<string, MountKind>;
  readonly #excludedPaths: Set<string>;
  readonly #excludedParents: Set<string>;
  /** The roots of the layers whose lower directory is empty instead of the real directory. */
  readonly #maskedRoots: Set<string | undefined>;
  readonly #root: PathNode;
  #nodeCount = 0;

  constructor(request: TraceRequest, recordEntry: (entry: ReadSetEntry) => void) {
    this.#request = request;
    this.#startedAtNs = BigInt(request.startedAtNs);
    this.#recordEntry = recordEntry;
    this.#excludedPaths = new Set(request.excludedPaths);
    this.#excludedParents = new Set(request.excludedPaths.map((path) => dirname(path)));
    this.#maskedRoots = new Set(request.layers.filter(({ root, lower }) => root !== lower).map(({ root }) => root));
    this.#mountKinds = new Map<string, MountKind>([
      ['/proc', 'proc'],
      ['/dev', 'device'],
      ['/sys', 'system'],
      ...request.layers.map(({ root }) => [root, 'layer'] as const),
      ...[...request.untrackedPaths, ...request.excludedPaths].map((path) => [path, 'untracked'] as const),
      [request.hiddenDir, 'hidden'],
    ]);
    const lowerStats = readEntryStats('/');
    this.#root = {
      path: '',
      parent: undefined,
      mountKind: 'read-only',
      layer: undefined,
      lowerStats,
      target: undefined,
    };
  }

  /** Resolves the absolute `path` for `threadId`. Returns `undefined` for a pipe, a socket or the run's output. */
  resolve(threadId: number, path: string, shouldFollow: boolean): PathNode | undefined {
    if (path.includes('\uFFFD')) throwViolation('a file name is not valid UTF-8');
    const remainingNames = path.split('/').reverse();
    let node = this.#root;
    let symlinkCount = 0;
    for (let name = remainingNames.pop(); name !== undefined; name = remainingNames.pop()) {
      if (name === '' || name === '.') continue;
      if (name === '..') {
        node = node.parent ?? node;
        continue;
      }
      const child = this.#getChild(node, name);
      let target = remainingNames.length > 0 || shouldFollow ? readSymlinkTarget(child, threadId) : undefined;
      if (child.path === '/proc') {
        const [match, processDirName, link] = procSymlink.exec(remainingNames.toReversed().join('/')) ?? [];
        if (match && link) {
          remainingNames.length -= 1 + link.split('/').length;
          const dir = processDirName?.endsWith('self')
            ? `/proc/${threadId}`
            : `/proc/${threadId}/root/proc/${processDirName}`;
          target = remainingNames.length > 0 || shouldFollow ? readLink(`${dir}/${link}`) : undefined;
          if (!this.isFile(target)) return undefined;
        }
      }
      if (target === undefined) node = child;
      else if (++symlinkCount > maxSymlinks) return undefined;
      else {
        remainingNames.push(...target.split('/').reverse());
        if (target.startsWith('/')) node = this.#root;
      }
    }
    return node;
  }

  /** Whether `target`, the symlink target of a descriptor, is a file that the run can also access by path. */
  isFile(target: string | undefined): target is string {
    return (
      target?.startsWith('/') === true && !target.startsWith('/memfd:') && !isWithin(target, this.#request.hiddenDir)
    );
  }

  /** Records a dependency on the entries of the directory at `node`. */
  recordListing(node: PathNode): void {
    if (node.lowerStats && this.#maskedRoots.has(node.layer))
      throwViolation(`listed ${node.path}, which is hidden in the sandbox`);
    this.recordAbsence(node);
    if (!isRecorded(node) || !node.lowerStats?.isDirectory()) return;
    const path = node.path || '/';
    const currentCtime = readEntryStats(path)?.ctimeNs;
    if (currentCtime !== undefined && node.listing?.ctime === currentCtime) return;
    // A change within the same clock tick would not update a recent ctime.
    const ctime = currentCtime === undefined || isAtOrAfter(currentCtime, this.#startedAtNs) ? undefined : currentCtime;
    const digest = computeListingDigest(path, this.#excludedPaths);
    if (!node.listing) this.#recordEntry(['listing', path, digest]);
    else if (node.listing.digest !== digest) throw new JobFailureError({ reason: 'stale', detail: path });
    node.listing = { digest, ctime };
  }

  /** Records that a pre-created directory must stay absent, because the run lists or modifies the whole directory. */
  recordAbsence({ isPrecreated, path, parent }: PathNode): void {
    if (isPrecreated && parent) this.#recordEntry(['absent', path, parent.path]);
  }

  /** Records a dependency on the timestamps of the directory at `node`. */
  recordTimes(node: PathNode): void {
    // The client's placeholders change the timestamps of their parent on every call, including the real call.
    if (node.hasTimesEntry || !isRecorded(node) || !node.parent || this.#excludedParents.has(node.path)) return;
    node.hasTimesEntry = true;
    this.#recordEntry(['times', node.path]);
  }

  /** Records that no other process may hold a lock on the file at `node`. */
  recordLock(node: PathNode): void {
    if (node.hasLockEntry || node.mountKind !== 'layer' || !node.lowerStats) return;
    node.hasLockEntry = true;
    this.#recordEntry(['unlocked', node.path, `${node.lowerStats.ino}`]);
  }

  /** Returns the node of `path`, which contains no symlinks, if the run has accessed the path. */
  findNode(path: string): PathNode | undefined {
    const names = path.split('/').filter(Boolean);
    return names.reduce<PathNode | undefined>((node, name) => node?.children?.get(name), this.#root);
  }

  #getChild(parent: PathNode, name: string): PathNode {
    // A path below an absent entry needs no read set entry.
    const isInRealDirectory = parent.isPrecreated || parent.lowerStats?.isDirectory();
    const cachedNode = parent.children?.get(name);
    if (cachedNode) {
      // Detects an entry that is created and removed again between two validations.
      if (
        isInRealDirectory &&
        !cachedNode.lowerStats &&
        !cachedNode.isPrecreated &&
        isRecorded(cachedNode) &&
        readEntryStats(cachedNode.path)
      )
        throw new JobFailureError({ reason: 'stale', detail: cachedNode.path });
      return cachedNode;
    }
    if (++this.#nodeCount > this.#request.limits.pathCount)
      throw new JobFailureError({
        reason: 'limit',
        detail: `the number of files accessed exceeds ${this.#request.limits.pathCount}`,
      });
    const path = `${parent.path}/${name}`;
    const explicitMountKind = this.#mountKinds.get(path);
    const mountKind =
      explicitMountKind === 'untracked' && parent.mountKind !== 'layer'
        ? parent.mountKind
        : (explicitMountKind ?? parent.mountKind);
    const lowerStats = isInRealDirectory && mountKind !== 'proc' ? readEntryStats(path) : undefined;
    const target = lowerStats?.isSymbolicLink() ? readLink(path) : undefined;
    const node: PathNode = {
      path,
      parent,
      mountKind,
      layer: explicitMountKind === 'layer' ? path : parent.layer,
      lowerStats,
      target,
    };
    if (
      lowerStats &&
      this.#maskedRoots.has(node.layer) &&
      !this.#request.layers.some(({ root }) => isWithin(root, path))
    )
      throwViolation(`accessed ${path}, which is hidden in the sandbox`);
    if (isInRealDirectory && !lowerStats && this.#request.precreatedDirs.includes(path)) node.isPrecreated = true;
    parent.children ??= new Map();
    parent.children.set(name, node);
    if (isInRealDirectory && isRecorded(node)) this.#recordEntry(this.#createEntry(node, parent));
    return node;
  }

  #createEntry({ path, lowerStats, isPrecreated }: PathNode, parent: PathNode): ReadSetEntry {
    if (!lowerStats) return isPrecreated ? ['precreated', path] : ['absent', path, parent.path];
    const isRecent = isAtOrAfter(lowerStats.ctimeNs, this.#startedAtNs);
    if (lowerStats.isDirectory())
      return ['directory', path, getEntryVersion(lowerStats), isRecent ? '' : `${lowerStats.ctimeNs}`];
    // The overlay may still have the previous version cached.
    if (isRecent) throw new JobFailureError({ reason: 'stale', detail: path });
    return ['file', path, getEntryVersion(lowerStats)];
  }
}

function isRecorded({ mountKind }: PathNode): boolean {
  return mountKind === 'layer' || mountKind === 'read-only';
}

/** Returns the path through which the tracer accesses `node` in the mount namespace of `threadId`. */
export function getSandboxPath(node: PathNode, threadId: number): string {
  return `/proc/${threadId}/root${node.path}`;
}

function readSymlinkTarget(node: PathNode, threadId: number): string | undefined {
  for (let ancestor: PathNode | undefined = node; ancestor; ancestor = ancestor.parent) {
    if (!ancestor.hasChangedSymlinks) continue;
    const path = getSandboxPath(node, threadId);
    return readEntryStats(path)?.isSymbolicLink() ? readLink(path) : undefined;
  }
  return node.target;
}

export function readLink(path: string): string | undefined {
  try {
    return readlinkSync(path);
  } catch {
    return undefined;
  }
}
