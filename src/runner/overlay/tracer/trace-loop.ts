import { statfsSync, statSync, writeSync } from 'node:fs';
import { constants } from 'node:os';
import { bindAsyncFunction, bindFunction } from '../../../platform/libc.ts';
import { readProcessInfo } from '../../../platform/process-table.ts';
import { JobFailureError, throwViolation, toFailure } from '../../runner.ts';
import type { ReadSetEntry } from '../../validation/read-set.ts';
import { SandboxProcesses, SessionMonitor } from './processes.ts';
import { sandboxFds, sentinelPaths, type TraceRequest, type TraceResult, type TracerEvent } from './protocol.ts';
import { installFilter, type SeccompListener } from './seccomp.ts';
import { SyscallHandler } from './syscall-handler.ts';
import { type SyscallSpec, syscalls } from './syscalls.ts';

const [stdin, stdout, stderr] = [0, 1, 2];
const closeOnExec = 1;
const resetSignals = 4 | 8;
/** Allocates enough memory for any opaque structure of the C library. */
const allocateOpaqueStruct = (fill = 0) => Buffer.alloc(512, fill);

const reportIntervalMs = 50;
const reportsPerLimitCheck = 5;
/** Child processes such as esbuild's service exit shortly after their parent. */
const childExitTimeoutMs = 1000;
const diskReserveBytes = 128 * 2 ** 20;

/**
 * Starts the sandbox from a filtered thread, and returns the listener descriptor. The thread is the only one in Node's
 * pool, because a Worker would double the startup time. Nothing else may use the pool afterwards.
 */
export async function launchSandbox({ argv, env, script }: TraceRequest): Promise<number> {
  // `script` contains the environment, and is therefore passed in a memfd.
  const scriptFd = bindFunction('int memfd_create(const char *, int)')('script', closeOnExec);
  writeSync(scriptFd, script, 0);
  const actions = allocateOpaqueStruct();
  bindFunction('int posix_spawn_file_actions_init(void *)')(actions);
  const addDup2 = bindFunction('int posix_spawn_file_actions_adddup2(void *, int, int)');
  addDup2(actions, scriptFd, stdin);
  addDup2(actions, stderr, stdout);
  for (const fd of [stderr, ...Object.values(sandboxFds)]) addDup2(actions, fd, fd);

  // Node ignores SIGPIPE, and a check must not inherit that disposition.
  const attributes = allocateOpaqueStruct();
  bindFunction('int posix_spawnattr_init(void *)')(attributes);
  bindFunction('int posix_spawnattr_setsigdefault(void *, void *)')(attributes, allocateOpaqueStruct(0xff));
  bindFunction('int posix_spawnattr_setsigmask(void *, void *)')(attributes, allocateOpaqueStruct());
  bindFunction('int posix_spawnattr_setflags(void *, short)')(attributes, resetSignals);

  const listener = await installFilter();
  const spawn = bindAsyncFunction(
    'int posix_spawn(void *, const char *, void *, void *, const char **, const char **)',
  );
  const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
  // These calls run in order on the pool thread during the trace. `kill` runs only if the sandbox fails or is killed.
  void spawn(null, argv[0] as string, actions, attributes, [...argv, null], [...variables, null]);
  void bindAsyncFunction('int wait(void *)')(null);
  void bindAsyncFunction('int kill(int, int)')(-process.pid, constants.signals.SIGKILL);
  return listener;
}

/** Handles the sandbox's syscalls until the command has exited. Throws as soon as the run cannot be served. */
export function traceSyscalls(
  request: TraceRequest,
  listener: SeccompListener,
  sendTracerEvent: (event: TracerEvent) => void,
): TraceResult {
  const specsByNumber = new Map<number | undefined, SyscallSpec>(
    syscalls.map((syscall) => [syscall.number, syscall.spec]),
  );
  const receiveSyscall = (timeoutMs: number) => {
    const event = listener.receive(timeoutMs);
    if (event === 'closed')
      throw new JobFailureError({ reason: 'error', detail: 'the sandbox exited before the command' });
    return event === 'syscall';
  };
  const readOpenedPath = () => {
    const spec = specsByNumber.get(listener.number);
    return spec?.operation === 'open' ? listener.readString(spec.pathArgument.path ?? 0) : '';
  };

  const sessions = new SessionMonitor((session) => sendTracerEvent({ session }));

  // The mounts and writes of bubblewrap and the client's launcher are not checked.
  for (;;) {
    if (!receiveSyscall(-1)) continue;
    if (readOpenedPath() === sentinelPaths.start) break;
    if (specsByNumber.get(listener.number)?.operation === 'session') sessions.recordSetsid(listener.threadId);
    listener.respond();
  }
  const shellPid = listener.threadId;
  checkOutputDescriptors(shellPid);
  const readSetEntries: ReadSetEntry[] = [];
  const handler = new SyscallHandler(request, listener, sessions, (entry) => readSetEntries.push(entry));
  const processes = new SandboxProcesses(shellPid);
  // On a busy machine bubblewrap is still cleaning up, through the outer /proc, when the command starts.
  const launcherPids = new Set(listAncestorPids(shellPid));
  const checkLimits = createLimitChecker(request, processes);
  listener.interruptedCount = 0;
  listener.respond();

  let commandExit: { exitCode: number; timeMs: number } | undefined;
  let [syscallCount, reportCount, nextReportAt] = [0, 0, 0];
  while (!commandExit || processes.listRunning().length > 0) {
    if (receiveSyscall(commandExit ? 1 : reportIntervalMs)) {
      syscallCount++;
      if (listener.interruptedCount > 0) handler.signals.checkInterruption();
      listener.interruptedCount = 0;
      const path = listener.threadId === shellPid ? readOpenedPath() : '';
      // The shell gets no response, so the sandbox stays alive for the final inspection.
      if (path.startsWith(sentinelPaths.exit))
        commandExit = { exitCode: Number(path.slice(sentinelPaths.exit.length)), timeMs: performance.now() };
      else if (launcherPids.has(listener.threadId)) listener.respond();
      else handleSyscall(listener, handler, specsByNumber.get(listener.number));
    }
    const now = performance.now();
    if (commandExit && now > commandExit.timeMs + childExitTimeoutMs)
      throwViolation('a child process outlived the command');
    if (now < nextReportAt) continue;
    nextReportAt = now + reportIntervalMs;
    if (readSetEntries.length > 0) sendTracerEvent({ readSetEntries: readSetEntries.splice(0) });
    sessions.reportNewSessions();
    handler.network.checkCounters();
    if (++reportCount % reportsPerLimitCheck !== 0) continue;
    handler.signals.removeExitedProcesses(syscallCount);
    checkLimits();
  }
  handler.network.checkCounters();
  sendTracerEvent({ readSetEntries });
  return { exitCode: commandExit.exitCode, cpuMs: processes.getCpuMs(), ...handler.files.finish(shellPid) };
}

/** Lists the processes between the tracer and `pid`. They outlive `pid`, so no descendant can reuse their pids. */
function listAncestorPids(pid: number): number[] {
  const parent = readProcessInfo(pid)?.parent;
  return parent && parent !== process.pid ? [parent, ...listAncestorPids(parent)] : [];
}

/** If a launcher closed the output descriptors, the command's failure to start would be served as its result. */
function checkOutputDescriptors(shellPid: number): void {
  const readInode = (pid: number | 'self', fd: number) =>
    statSync(`/proc/${pid}/fd/${fd}`, { throwIfNoEntry: false })?.ino;
  if ([sandboxFds.stdout, sandboxFds.stderr].some((fd) => readInode(shellPid, fd) !== readInode('self', fd)))
    throw new JobFailureError({ reason: 'error', detail: "the client's sandbox closes the output descriptors" });
}

function handleSyscall(listener: SeccompListener, handler: SyscallHandler, spec: SyscallSpec | undefined): void {
  try {
    listener.respond(
      spec ? handler.handleSyscall(spec) : throwViolation('made a syscall that the tracer does not support'),
    );
  } catch (error) {
    // A caller that was killed in the meantime cannot be inspected, and its syscall will never run.
    if (listener.isBlocked || toFailure(error).reason !== 'tainted') throw error;
    listener.respond();
  }
}

function createLimitChecker({ limits }: TraceRequest, processes: SandboxProcesses): () => void {
  const readFreeBytes = () => {
    const { bavail, bsize } = statfsSync('.');
    return bavail * bsize;
  };
  // Cheaper than summing the layers. Writes of other processes count too, which can only discard a job.
  const minFreeBytes = Math.max(readFreeBytes() - limits.diskBytes, Math.min(readFreeBytes() / 2, diskReserveBytes));
  return () => {
    if (readFreeBytes() < minFreeBytes) {
      throw new JobFailureError({
        reason: 'limit',
        detail: `free disk space fell below ${Math.round(minFreeBytes)} bytes`,
      });
    }
    if (processes.getMemoryBytes() > limits.memoryBytes) {
      throw new JobFailureError({ reason: 'limit', detail: `memory usage exceeds ${limits.memoryBytes} bytes` });
    }
  };
}
