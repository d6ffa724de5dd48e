// Runs one command, inside the client's sandbox if there is one, and stops the command if the host is killed.
// The only argument is the job's directory.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants, openSync, readSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { lowerPriority, type Priority } from '../../platform/priority.ts';
import { ProcessTree, readProcessInfo } from '../../platform/process-table.ts';
import { getErrorCode } from '../../util/errors.ts';
import { ContentionMeter } from '../cpu-contention.ts';
import {
  createMessageReader,
  eventFifoName,
  requestFifoName,
  type SupervisedCommand,
  type SupervisorEvent,
  type SupervisorExitStatus,
  type SupervisorRequest,
} from './protocol.ts';

/** The request FIFO is polled, because macOS raises no event when the last writer closes a FIFO. */
const requestPollIntervalMs = 10;
/** Child processes such as esbuild's service exit shortly after their parent. */
const childExitTimeoutMs = 1000;

const dir = process.argv[2] ?? '';
const requestFd = openSync(join(dir, requestFifoName), constants.O_RDONLY | constants.O_NONBLOCK);
const eventFd = openSync(join(dir, eventFifoName), constants.O_WRONLY | constants.O_NONBLOCK);
const buffer = Buffer.allocUnsafe(65_536);
let processTree: ProcessTree | undefined;
let lowPriorityState: { priority: Priority; meter: ContentionMeter } | undefined;
let isExiting = false;

function sendSupervisorEvent(event: SupervisorEvent): void {
  try {
    writeSync(eventFd, `${JSON.stringify(event)}\n`);
  } catch {
    // The host has exited, which the next poll detects.
  }
}

async function reportAndExit(exitStatus: SupervisorExitStatus): Promise<void> {
  if (isExiting) return;
  isExiting = true;
  if (exitStatus.type !== 'exited') {
    promoteJob(); // A real call may be waiting for the job's cleanup.
    await processTree?.stop();
  }
  sendSupervisorEvent(exitStatus);
  process.exit();
}

async function runSupervisedCommand({
  argv,
  cwd,
  env,
  umask,
  capturePaths,
  inheritedVariables,
  isPromoted,
}: SupervisedCommand): Promise<SupervisorExitStatus> {
  const [program = '', ...args] = argv;
  const [stdout, stderr = stdout] = capturePaths.map((path) => openSync(path, constants.O_WRONLY | constants.O_APPEND));
  process.umask(umask);
  const child = spawn(program, args, {
    cwd,
    env: { ...env, ...Object.fromEntries(inheritedVariables.map((name) => [name, process.env[name]])) },
    stdio: ['ignore', stdout, stderr],
    detached: true,
  });
  if (child.pid !== undefined) {
    processTree = new ProcessTree(child.pid);
    sendSupervisorEvent({ type: 'started', pid: child.pid });
    if (!isPromoted) lowPriorityState = { priority: lowerPriority(child.pid), meter: new ContentionMeter(child.pid) };
  }
  const [exitCode, signal] = await once(child, 'exit');
  const contention = lowPriorityState?.meter.stop() ?? 'none';
  // The agent's shell would print an additional message, and an unrelated process may have sent the signal.
  if (signal) return { type: 'failed', detail: `the command was terminated by ${signal}` };
  if (!(await processTree?.waitForExit(childExitTimeoutMs))) return { type: 'orphaned-processes' };
  return { type: 'exited', exitCode, cpuMs: readProcessInfo(process.pid)?.childrenCpuMs, contention };
}

function promoteJob(): void {
  if (lowPriorityState?.priority.promote()) lowPriorityState.meter.recordPromotion();
}

const stopJob = () => reportAndExit({ type: 'failed', detail: 'the job was stopped' });
const onChunk = createMessageReader<SupervisorRequest>((request) => {
  if (request.type === 'promote') promoteJob();
  else
    runSupervisedCommand(request.command).then(reportAndExit, (error) =>
      reportAndExit({ type: 'failed', detail: `the command could not be started: ${getErrorCode(error)}` }),
    );
});

function pollRequests(): void {
  try {
    for (let size = readSync(requestFd, buffer); size > 0; size = readSync(requestFd, buffer)) {
      // Copied, because the line splitter retains an incomplete line while the next read overwrites `buffer`.
      onChunk(Buffer.copyBytesFrom(buffer, 0, size));
    }
  } catch (error) {
    if (getErrorCode(error) === 'EAGAIN') return;
  }
  void stopJob();
}

for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, stopJob);
sendSupervisorEvent({ type: 'listening' });
setInterval(() => isExiting || pollRequests(), requestPollIntervalMs);
