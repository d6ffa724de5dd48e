import { closeSync, constants, openSync, readSync } from 'node:fs';
import { constants as os } from 'node:os';
import { readEntryStats } from '../../../platform/files.ts';
import { readKernelFile } from '../../../platform/machine.ts';
import { throwViolation } from '../../runner.ts';
import { listToolchainRules } from '../../toolchains.ts';
import type { ReadSetEntry } from '../../validation/read-set.ts';
import { FileRules } from './file-rules.ts';
import { NetworkRules, parseAddress } from './network-rules.ts';
import { getSandboxPath, type PathNode, PathResolver, readLink } from './path-resolver.ts';
import { checkIpcKey, checkProcessAccess, type SessionMonitor } from './processes.ts';
import type { TraceRequest } from './protocol.ts';
import { type SeccompListener, throwInspectionFailure } from './seccomp.ts';
import { addRestartFlagForDash, SignalMonitor } from './signals.ts';
import { type PathArgument, type SyscallSpec, writeFlags } from './syscalls.ts';

const headerBuffer = Buffer.alloc(4096);
const interpreterSegment = 3;

const atCwd = -100;
const atSymlinkNoFollow = 0x100;
const tmpFileFlag = 0o20000000;
const maxInterpreters = 5;
/** The `fcntl` commands that acquire or test a lock. */
const lockCommands = [5, 6, 7, 36, 37, 38];
const mtimeReaders = listToolchainRules('directoryMtimeReader');

/** Returns the program that the kernel opens, untraced, to execute `file`: the `#!` interpreter or the ELF loader. */
function readInterpreter(file: string): string | undefined {
  let fd: number | undefined;
  try {
    fd = openSync(file, 'r');
    const text = headerBuffer.toString('utf8', 0, Math.min(256, readSync(fd, headerBuffer, 0, headerBuffer.length, 0)));
    if (!text.startsWith('\x7fELF\x02')) return /^#![ \t]*([^ \t\n]+)/.exec(text)?.[1];
    const [headerTableOffset, headerBytes, headerCount] = [
      headerBuffer.readUInt32LE(32),
      headerBuffer.readUInt16LE(54),
      headerBuffer.readUInt16LE(56),
    ];
    for (
      let offset = headerTableOffset;
      offset < headerTableOffset + headerCount * headerBytes;
      offset += headerBytes
    ) {
      if (headerBuffer.readUInt32LE(offset) !== interpreterSegment) continue;
      const length = readSync(
        fd,
        headerBuffer,
        0,
        headerBuffer.readUInt32LE(offset + 32),
        headerBuffer.readUInt32LE(offset + 8),
      );
      return headerBuffer.toString('utf8', 0, length - 1);
    }
  } catch {
    // An unreadable or malformed file has no interpreter to record.
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
  return undefined;
}

/** Records read set entries for each traced syscall, and throws a violation if isolation would change its result. */
export class SyscallHandler {
  readonly files: FileRules;
  readonly network: NetworkRules;
  readonly signals = new SignalMonitor();
  readonly #sessions: SessionMonitor;
  /** The element of `mtimeReaders` that each thread runs, if any. */
  readonly #mtimeReaderByThread = new Map<number, { ignoredPath?: string } | undefined>();
  readonly #listener: SeccompListener;
  readonly #resolver: PathResolver;
  readonly #isNested: boolean;

  constructor(
    request: TraceRequest,
    listener: SeccompListener,
    sessions: SessionMonitor,
    recordEntry: (entry: ReadSetEntry) => void,
  ) {
    this.#listener = listener;
    this.#sessions = sessions;
    this.#isNested = request.isNested;
    this.#resolver = new PathResolver(request, recordEntry);
    this.files = new FileRules(request, this.#resolver);
    this.network = new NetworkRules(listener.threadId, recordEntry);
  }

  /** Returns the errno with which the current syscall must fail, if any. */
  handleSyscall(spec: SyscallSpec): number | undefined {
    const listener = this.#listener;
    if (spec.operation === 'fcntl' && !lockCommands.includes(listener.getArgument(1))) return undefined;
    if ('pathArgument' in spec) return this.#handlePathSyscall(spec);
    switch (spec.operation) {
      case 'socket':
        this.network.checkSocket(listener.getArgument(0), listener.getArgument(1), listener.getArgument(2));
        return undefined;
      case 'bind':
      case 'connect':
        return this.#handleAddress(spec.operation, 1);
      case 'send':
        return this.#handleAddress('connect', 4);
      case 'signal':
        if (!this.#isNested) checkProcessAccess(listener.getArgument(0), listener.threadId);
        this.signals.recordSignal(listener.getArgument(1));
        return undefined;
      case 'signal-thread':
        this.signals.recordSignal(listener.getArgument(spec.signal));
        return undefined;
      case 'sigaction':
        addRestartFlagForDash(listener);
        this.signals.recordHandler(listener.threadId, listener.getArgument(0), listener.readBytes(1, 16));
        return undefined;
      case 'session':
        this.#sessions.recordSetsid(listener.threadId);
        return undefined;
      case 'ipc':
        checkIpcKey(spec.table, listener.getArgument(0));
        return undefined;
      case 'queue':
        return throwViolation('opened a POSIX message queue');
      case 'mount':
        return throwViolation('created a mount or a namespace');
    }
  }

  #handlePathSyscall(spec: Extract<SyscallSpec, { pathArgument: PathArgument }>): number | undefined {
    const { files } = this;
    const listener = this.#listener;
    const { threadId } = listener;
    if (spec.operation === 'open') return this.#handleOpen(spec.pathArgument, listener.getArgument(spec.flags));
    if (spec.operation === 'openat2')
      return this.#handleOpen(spec.pathArgument, listener.readBytes(2, 4).readInt32LE());
    const node = this.#resolveArgument(spec.pathArgument);
    if (spec.operation === 'link') return this.#handleLink(node, this.#resolveArgument(spec.targetArgument));
    if (!node) return undefined;
    files.checkLookup(node, threadId);
    switch (spec.operation) {
      case 'lookup':
        return undefined;
      case 'stat':
        if (node.lowerStats?.isDirectory() && this.#readsDirectoryMtime(spec.pathArgument))
          this.#resolver.recordTimes(node);
        return undefined;
      case 'lock':
      case 'fcntl':
        this.#resolver.recordLock(node);
        return undefined;
      case 'access':
        return listener.getArgument(spec.mode) & constants.W_OK ? files.checkWriteAccess(node) : undefined;
      case 'list':
        return files.recordListing(node);
      case 'execute':
        this.signals.recordExec(threadId);
        this.#mtimeReaderByThread.delete(threadId);
        return this.#handleExecute(node, maxInterpreters);
      case 'symlink':
        return this.#handleLink(undefined, node);
      case 'rename': {
        const targetNode = this.#resolveArgument(spec.targetArgument);
        return targetNode && files.checkRename(node, targetNode, threadId);
      }
      default:
        return files.checkWrite(node, spec.operation);
    }
  }

  #readsDirectoryMtime({ path = 0 }: PathArgument): boolean {
    const { threadId } = this.#listener;
    const reader = this.#mtimeReaderByThread.getOrInsertComputed(threadId, () => {
      const commandLine = readKernelFile(`/proc/${threadId}/cmdline`)?.replaceAll('\0', ' ') ?? '';
      return mtimeReaders.find(({ command }) => command.test(commandLine));
    });
    return reader !== undefined && (!reader.ignoredPath || this.#listener.readString(path) !== reader.ignoredPath);
  }

  #handleOpen(pathArgument: PathArgument, flags: number): number | undefined {
    const isExclusive = flags & constants.O_CREAT && flags & constants.O_EXCL;
    const node = this.#resolveArgument(pathArgument, !isExclusive && !(flags & constants.O_NOFOLLOW));
    if (!node) return undefined;
    this.files.checkOpen(node, this.#listener.threadId);
    if (!(flags & writeFlags)) return undefined;
    if (flags & tmpFileFlag) return this.files.checkWriteAccess(node);
    if (!(flags & constants.O_CREAT) && !node.lowerStats && !node.layer && node.mountKind !== 'proc') return undefined;
    return this.files.checkWrite(node, isExclusive ? 'create' : 'modify');
  }

  #handleLink(sourceNode: PathNode | undefined, targetNode: PathNode | undefined): number | undefined {
    if (!targetNode) return undefined;
    if (sourceNode) this.files.checkLink(sourceNode, targetNode, this.#listener.threadId);
    targetNode.hasChangedSymlinks = true;
    return this.files.checkWrite(targetNode, 'create');
  }

  #handleExecute(program: PathNode, remainingDepth: number): undefined {
    this.files.checkExecute(program);
    const file = getSandboxPath(program, this.#listener.threadId);
    const interpreter = remainingDepth > 0 && readEntryStats(file)?.isFile() ? readInterpreter(file) : undefined;
    const interpreterNode = interpreter && this.#resolvePath(interpreter, atCwd, true);
    return interpreterNode ? this.#handleExecute(interpreterNode, remainingDepth - 1) : undefined;
  }

  #handleAddress(operation: 'bind' | 'connect', argumentIndex: number): number | undefined {
    const address = parseAddress(
      this.#listener.readBytes(argumentIndex, this.#listener.getArgument(argumentIndex + 1)),
    );
    if (address?.kind !== 'path') {
      if (address) this.network[operation === 'bind' ? 'checkBind' : 'checkConnect'](address);
      return undefined;
    }
    // The C library queries nscd for users and hosts first, and otherwise reads the same data from files.
    if (address.path.endsWith('/nscd/socket')) return os.errno.ENOENT;
    const node = this.#resolvePath(address.path, atCwd, operation === 'connect');
    if (node?.lowerStats?.isSocket() && (operation === 'bind' || this.files.isLowerEntryVisible(node)))
      throwViolation(`used ${node.path}, a socket outside the sandbox`);
    return node && operation === 'bind' ? this.files.checkWrite(node, 'create') : undefined;
  }

  #resolveArgument({ fd, path, follow }: PathArgument, mayFollow = true): PathNode | undefined {
    const listener = this.#listener;
    const shouldFollow =
      mayFollow && (typeof follow === 'boolean' ? follow : !(listener.getArgument(follow) & atSymlinkNoFollow));
    return this.#resolvePath(
      path === undefined ? '' : listener.readString(path),
      fd === undefined ? atCwd : listener.getArgument(fd),
      shouldFollow,
    );
  }

  #resolvePath(path: string, fd: number, follow: boolean): PathNode | undefined {
    const { threadId } = this.#listener;
    if (path.startsWith('/')) return this.#resolver.resolve(threadId, path, follow);
    if (path === '' && fd === atCwd) return undefined;
    const base = readLink(fd === atCwd ? `/proc/${threadId}/cwd` : `/proc/${threadId}/fd/${fd}`);
    if (base === undefined && !readLink(`/proc/${threadId}/cwd`)) throwInspectionFailure();
    if (!this.#resolver.isFile(base)) return undefined;
    return this.#resolver.resolve(threadId, path ? `${base}/${path}` : base, follow);
  }
}
