import { accessSync, constants, readdirSync, rmSync } from 'node:fs';
import { constants as os } from 'node:os';
import { join, relative } from 'node:path';
import { listDescendantPaths, readEntryStats } from '../../../platform/files.ts';
import { isOpaque } from '../../../platform/libc.ts';
import { getErrorCode } from '../../../util/errors.ts';
import { JobFailureError, throwViolation } from '../../runner.ts';
import { listToolchainRules } from '../../toolchains.ts';
import { getSandboxPath, type PathNode, type PathResolver } from './path-resolver.ts';
import { checkProcessAccess } from './processes.ts';
import type { TracedWrites, TraceRequest } from './protocol.ts';

export type WriteKind = 'modify' | 'create' | 'remove';

const [uid, gid] = [BigInt(process.getuid?.() ?? 0), BigInt(process.getgid?.() ?? 0)];
const setuidBit = 0o4000n;
const socketTablePath = /^\/proc\/([\w-]+\/)?net\/(tcp|udp|unix)6?$/;

/**
 * Detects file operations that would behave differently in the sandbox. Each method throws a violation, returns the
 * errno that the real call would get, or returns `undefined` if the syscall may continue.
 */
export class FileRules {
  readonly #request: TraceRequest;
  readonly #resolver: PathResolver;
  readonly #prepopulatedPaths: Set<string>;
  readonly #unlinkedNodes = new Set<PathNode>();
  /** Maps each new hard link to the real file from which it was created. */
  readonly #linkSources = new Map<PathNode, PathNode>();

  /** Construct when the command starts: the entries of the upper layers at that time count as pre-populated. */
  constructor(request: TraceRequest, resolver: PathResolver) {
    this.#request = request;
    this.#resolver = resolver;
    this.#prepopulatedPaths = new Set(
      request.layers.flatMap(({ root, upper }) =>
        [upper, ...listDescendantPaths(upper)].map((path) => join(root, relative(upper, path))),
      ),
    );
  }

  checkLookup(node: PathNode, threadId: number): undefined {
    const { mountKind, lowerStats, path } = node;
    if (mountKind === 'proc' && !this.#request.isNested) checkProcessAccess(Number(path.split('/')[2]), threadId);
    if (
      (mountKind === 'device' || mountKind === 'hidden') &&
      lowerStats &&
      !readEntryStats(getSandboxPath(node, threadId))
    ) {
      throwViolation(`accessed ${path}, which is hidden in the sandbox`);
    }
  }

  checkOpen(node: PathNode, threadId: number): undefined {
    this.checkLookup(node, threadId);
    const { lowerStats, mountKind, path } = node;
    if (mountKind === 'proc' && socketTablePath.test(path))
      throwViolation('listed sockets, which are hidden in the sandbox');
    if (!lowerStats || mountKind === 'device' || lowerStats.isFile()) return;
    if (
      (lowerStats.isFIFO() || lowerStats.isCharacterDevice() || lowerStats.isBlockDevice()) &&
      this.isLowerEntryVisible(node)
    ) {
      throwViolation(`opened ${path}, a FIFO or device outside the sandbox`);
    }
  }

  recordListing(node: PathNode): undefined {
    const { path } = node;
    // Inside a client's sandbox, the real call also has a private /proc and /dev.
    if (['/proc', '/dev', '/dev/shm'].includes(path) && !this.#request.isNested)
      throwViolation(`listed ${path}, which is hidden in the sandbox`);
    this.#resolver.recordListing(node);
  }

  checkExecute({ lowerStats, path }: PathNode): undefined {
    if (lowerStats?.isFile() && lowerStats.mode & setuidBit && lowerStats.uid !== uid)
      throwViolation(`executed ${path}, which is setuid`);
  }

  checkWriteAccess(node: PathNode): number | undefined {
    if (!node.lowerStats || !isReadOnlyMount(node)) return undefined;
    return this.#getRealErrno(node, `tested write access to ${node.path}, outside the writable layers`);
  }

  checkWrite(node: PathNode, writeKind: WriteKind): number | undefined {
    const { lowerStats, mountKind, path, parent = node } = node;
    if (mountKind === 'hidden' || (mountKind === 'proc' && path.startsWith('/proc/sys')))
      throwViolation(`wrote to ${path}`);
    if (mountKind === 'proc' || mountKind === 'device') return undefined;
    // Creating an existing entry fails with EEXIST inside and outside the sandbox.
    if (writeKind === 'create' && this.isLowerEntryVisible(node)) return undefined;
    const modifiedNode = writeKind === 'modify' && lowerStats ? node : parent;
    if (isReadOnlyMount(node)) {
      if (!modifiedNode.lowerStats || (writeKind === 'remove' && !lowerStats)) return os.errno.ENOENT;
      return this.#getRealErrno(modifiedNode, `wrote to ${path}, outside the writable layers`);
    }
    if (writeKind === 'remove' && path === node.layer) throwViolation(`removed ${path}, the root of a layer`);
    const errno = this.#request.userNamespace ? this.#checkOwners(node, modifiedNode) : undefined;
    if (errno) return errno;
    const source = this.#linkSources.get(node);
    if (writeKind === 'modify' && (this.#hasOtherLinks(node) || (source?.lowerStats?.nlink ?? 1n) > 1n))
      throwHardLinkConflict(source ?? node);
    if (writeKind === 'remove' && lowerStats && !node.isUnlinked) {
      this.#resolver.recordListing(node);
      this.#unlinkedNodes.add(node);
      node.isUnlinked = true;
      node.hasChangedSymlinks ||= lowerStats.isSymbolicLink();
    }
    if (writeKind !== 'create') this.#resolver.recordAbsence(node);
    node.isWritten = true;
    return undefined;
  }

  /** Whether the run still sees the real entry at `node`. An attempt to remove the entry may have failed. */
  isLowerEntryVisible(node: PathNode): boolean {
    const layer = node.isUnlinked && this.#request.layers.find(({ root }) => root === node.layer);
    if (!layer) return node.lowerStats !== undefined;
    for (let ancestor = node; ancestor.parent && ancestor.path !== layer.root; ancestor = ancestor.parent) {
      const upper = layer.upper + ancestor.path.slice(layer.root.length);
      const stats = readEntryStats(upper);
      if (stats && (!stats.isDirectory() || !ancestor.lowerStats?.isDirectory() || isOpaque(upper))) return false;
    }
    return true;
  }

  /** Whether the file at `node` has other hard links, which a copy-up would break. */
  #hasOtherLinks(node: PathNode): boolean {
    return node.lowerStats?.isFile() === true && node.lowerStats.nlink > 1n && this.isLowerEntryVisible(node);
  }

  checkRename(sourceNode: PathNode, targetNode: PathNode, threadId: number): number | undefined {
    // overlayfs returns EXDEV unless the directory exists only in the upper layer.
    if (sourceNode.lowerStats?.isDirectory() && this.isLowerEntryVisible(sourceNode)) {
      if (!isRenameBeforeDelete(sourceNode, targetNode)) throwViolation(`renamed the directory ${sourceNode.path}`);
      return this.#removeDirectory(sourceNode, threadId);
    }
    this.#checkSameLayer(sourceNode, targetNode, threadId);
    if (this.#hasOtherLinks(sourceNode)) throwHardLinkConflict(sourceNode);
    const errno = this.checkWrite(sourceNode, 'remove') ?? this.checkWrite(targetNode, 'remove');
    if (!errno) sourceNode.hasChangedSymlinks = targetNode.hasChangedSymlinks = true;
    return errno;
  }

  /** Removes a directory inside the sandbox, and returns ENOENT as the result of its rename. */
  #removeDirectory(node: PathNode, threadId: number): number {
    const errno = this.checkWrite(node, 'remove');
    if (errno) return errno;
    try {
      rmSync(getSandboxPath(node, threadId), { recursive: true });
    } catch {
      throwViolation(`renamed the directory ${node.path}`);
    }
    return os.errno.ENOENT;
  }

  checkLink(sourceNode: PathNode, targetNode: PathNode, threadId: number): void {
    this.#checkSameLayer(sourceNode, targetNode, threadId);
    if (sourceNode.lowerStats?.isFile() && this.isLowerEntryVisible(sourceNode))
      this.#linkSources.set(targetNode, sourceNode);
  }

  /** Two layers are separate file systems, even if their real directories share one. */
  #checkSameLayer(sourceNode: PathNode, targetNode: PathNode, threadId: number): void {
    const getDevice = (node: PathNode): bigint | undefined =>
      node.lowerStats?.dev ?? (node.parent && getDevice(node.parent));
    if (
      sourceNode.layer === targetNode.layer ||
      getDevice(sourceNode) !== getDevice(targetNode) ||
      !readEntryStats(getSandboxPath(sourceNode, threadId))
    )
      return;
    throwViolation(`moved or linked ${sourceNode.path} to another layer`);
  }

  /** Call after the command has exited. */
  finish(threadId: number): TracedWrites {
    const createdName = readdirSync(`/proc/${threadId}/root/dev/shm`).find(
      (name) => !readEntryStats(`/dev/shm/${name}`),
    );
    if (createdName && !this.#request.isNested)
      throwViolation(`wrote to /dev/shm/${createdName}, outside the writable layers`);
    const unlinkedNodes = [...this.#unlinkedNodes].filter((node) => !this.isLowerEntryVisible(node));
    const unlinkCounts = new Map<bigint | undefined, bigint>();
    for (const { lowerStats } of unlinkedNodes)
      unlinkCounts.set(lowerStats?.ino, (unlinkCounts.get(lowerStats?.ino) ?? 0n) + 1n);
    const linkedPaths: string[] = [];
    for (const sourceNode of new Set(this.#linkSources.values())) {
      const { lowerStats, path } = sourceNode;
      if (this.isLowerEntryVisible(sourceNode)) linkedPaths.push(path);
      // If its source was unlinked, a new link is committed as a copy, which is wrong if the file has another link.
      else if (unlinkCounts.get(lowerStats?.ino) !== lowerStats?.nlink) throwHardLinkConflict(sourceNode);
    }
    const prepopulatedPaths = [...this.#prepopulatedPaths].filter((path) => !this.#resolver.findNode(path)?.isWritten);
    return { prepopulatedPaths, unlinkedPaths: unlinkedNodes.map(({ path }) => path), linkedPaths };
  }

  /** A user namespace maps only the current uid and gid, so overlayfs cannot copy up entries of other owners. */
  #checkOwners(node: PathNode, modifiedNode: PathNode): number | undefined {
    if (modifiedNode.lowerStats && modifiedNode.lowerStats.uid !== uid && findWriteErrno(modifiedNode))
      return os.errno.EACCES;
    for (
      let ancestor: PathNode | undefined = node;
      ancestor && !this.#prepopulatedPaths.has(ancestor.path);
      ancestor = ancestor.parent
    ) {
      const { lowerStats, path } = ancestor;
      if (lowerStats && (lowerStats.uid !== uid || lowerStats.gid !== gid))
        throwViolation(`wrote to ${path}, which has another owner or group`);
    }
    return undefined;
  }

  #getRealErrno(node: PathNode, detail: string): number | undefined {
    const errno = findWriteErrno(node) ?? throwViolation(detail);
    // A client's sandbox also makes the file system of the real call read-only.
    return this.#request.isNested ? undefined : errno;
  }
}

function isRenameBeforeDelete(sourceNode: PathNode, targetNode: PathNode): boolean {
  const rules = listToolchainRules('renameBeforeDelete');
  return (
    sourceNode.parent === targetNode.parent &&
    rules.some((rule) => rule.source.test(sourceNode.path) && rule.destination.test(targetNode.path))
  );
}

function throwHardLinkConflict({ path }: PathNode): never {
  throw new JobFailureError({ reason: 'conflict', detail: `${path} is hard-linked` });
}

function isReadOnlyMount({ mountKind }: PathNode): boolean {
  return mountKind === 'read-only' || mountKind === 'system';
}

function findWriteErrno({ path }: PathNode): number | undefined {
  try {
    accessSync(path || '/', constants.W_OK);
    return undefined;
  } catch (error) {
    return os.errno[getErrorCode(error) as keyof typeof os.errno];
  }
}
