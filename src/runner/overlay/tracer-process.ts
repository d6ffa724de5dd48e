import { spawn } from 'node:child_process';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { setTimeout } from 'node:timers/promises';
import { decodeLine, readLines } from '../../platform/lines.ts';
import { getProgramPath } from '../../platform/package-files.ts';
import { lowerPriority, type Priority } from '../../platform/priority.ts';
import { readProcessInfo } from '../../platform/process-table.ts';
import { type ContentionLevel, ContentionMeter } from '../cpu-contention.ts';
import { JobFailureError } from '../runner.ts';
import type { ReadSetEntry } from '../validation/read-set.ts';
import { sandboxFds, type TraceRequest, type TraceResult, type TracerEvent } from './tracer/protocol.ts';

const maxStderrLength = 2000;
const exitTimeoutMs = 5000;

/** The host's handle to a tracer and its sandbox. */
export interface TracerProcess {
  /** Rejects with a `JobFailureError` if the run cannot be served. */
  result: Promise<TraceResult & { contention: ContentionLevel }>;
  promote(): void;
  /** The command is blocked while the tracer runs, so the tracer's CPU time approximates the overhead. */
  getSlowdown(): number | undefined;
  /** Kills the sandbox. Resolves once all of its processes have exited. */
  stop(): Promise<void>;
}

export function startTracer(
  request: TraceRequest,
  runDir: string,
  outputFds: [number, number],
  readSet: ReadSetEntry[],
  isPromoted: boolean,
): TracerProcess {
  const child = spawn(process.execPath, [getProgramPath('tracer')], {
    cwd: runDir,
    env: { UV_THREADPOOL_SIZE: '1' },
    detached: true,
    stdio: ['pipe', 'pipe', 'pipe', ...outputFds, 'pipe'],
  });
  const spawnFailure = new Promise<never>((_, reject) => child.on('error', reject));
  const { pid, stdin, stdout, stderr } = child;
  if (!pid || !stdin || !stdout || !stderr)
    return { result: spawnFailure, promote() {}, getSlowdown: () => undefined, async stop() {} };
  let loweredPriorities: Priority[] | undefined = isPromoted ? undefined : [lowerPriority(pid)];
  let meter: ContentionMeter | undefined;
  const promoteTracer = () => {
    if (loweredPriorities?.map((priority) => priority.promote()).includes(false)) return;
    loweredPriorities = undefined;
    meter?.recordPromotion();
  };
  const startedAt = performance.now();
  const getSlowdown = () => {
    const [tracerProcess, elapsedMs] = [readProcessInfo(pid), performance.now() - startedAt];
    return tracerProcess?.cpuMs ? elapsedMs / Math.max(1, elapsedMs - tracerProcess.cpuMs) : undefined;
  };
  stdin.on('error', () => {}).end(JSON.stringify(request));
  const bubblewrapInfo = text(child.stdio.at(sandboxFds.info) as Readable).catch(() => '');
  const stderrText = text(stderr).catch(() => '');

  const readEvents = async () => {
    for await (const line of readLines(stdout)) {
      const event: TracerEvent = JSON.parse(decodeLine(line));
      if ('result' in event) return { ...event.result, contention: meter?.stop() ?? ('none' as const) };
      if ('failure' in event) throw new JobFailureError(event.failure);
      if ('session' in event) loweredPriorities?.push(lowerPriority(event.session));
      else {
        // The first entries arrive when the command starts. No timeout of the command runs before that.
        if (loweredPriorities) meter ??= new ContentionMeter(pid);
        for (const entry of event.readSetEntries) readSet.push(entry);
      }
    }
    await stopTracer();
    throw new JobFailureError({ reason: 'error', detail: findLauncherError(await stderrText) });
  };

  const stopTracer = async () => {
    // Killing the tracer's process group kills bubblewrap, and with bubblewrap the sandbox.
    try {
      if (child.exitCode === null && child.signalCode === null) process.kill(-pid, 'SIGKILL');
    } catch {
      // The tracer has exited, and its exit event is pending.
    }
    const initPid = /"child-pid": *(\d+)/.exec(await bubblewrapInfo)?.[1];
    // The init process of a pid namespace exits last.
    const isAlive = () => readProcessInfo(Number(initPid))?.zombie === false;
    for (const deadline = performance.now() + exitTimeoutMs; isAlive() && performance.now() < deadline;)
      await setTimeout(2);
  };
  let stopPromise: Promise<void> | undefined;
  return {
    result: readEvents().finally(() => meter?.stop()),
    promote: promoteTracer,
    getSlowdown,
    stop: () => (stopPromise ??= stopTracer()),
  };
}

/** Returns the last error line of the sandbox launchers. `stderr` does not include the check's output. */
function findLauncherError(stderr: string): string {
  const lines = stderr.slice(-maxStderrLength).split('\n');
  return lines.findLast((line) => /^(bwrap|unshare|mount): /.test(line)) ?? 'the sandbox exited before the command';
}
