import { relative } from 'node:path';
import type { Failure } from '../../engine/failure.ts';
import { isWithin, readFileSystemTime } from '../../platform/files.ts';
import { OutputCapture } from '../capture.ts';
import { findContentionFailure } from '../cpu-contention.ts';
import {
  type ActiveRun,
  type CheckSpec,
  interruptedFailure,
  JobFailureError,
  type ProbeFailureCause,
  type RunResult,
  toFailure,
} from '../runner.ts';
import { findStaleEntry, type PreviousReadSets, type ReadSetEntry } from '../validation/read-set.ts';
import { commitWriteSet, type WriteSet } from './commit.ts';
import { createLayout } from './layers.ts';
import { createRunDirectory, type RunDirectory, rollBackJournals, withRunsLock } from './run-directories.ts';
import { createBubblewrapCommand, createLaunchScript, type SandboxLauncher } from './sandbox.ts';
import type { ResourceLimits, TraceRequest } from './tracer/protocol.ts';
import { startTracer, type TracerProcess } from './tracer-process.ts';
import { groupByMtime, readChanges } from './write-set.ts';

/** The configuration that all runs of a back end share. */
export interface OverlayConfig {
  launcher: SandboxLauncher;
  runsDir: string;
  limits: ResourceLimits;
  previousReadSets: PreviousReadSets;
}

/** One isolated run of a check, whose writes are buffered until the commit. */
export class OverlayRun implements ActiveRun {
  readonly result: Promise<RunResult | Failure>;
  readonly terminated: Promise<void>;
  /** Set if the failure of the run shows that the back end is unavailable. */
  failureCause: ProbeFailureCause | undefined;
  readonly #spec: CheckSpec;
  readonly #config: OverlayConfig;
  readonly #excludedPaths: Set<string>;
  readonly #readSet: ReadSetEntry[] = [];
  #directory: RunDirectory | undefined;
  #tracer: TracerProcess | undefined;
  /** The file system time at the start of the run. */
  #startedAtNs: bigint | undefined;
  #isPromoted = false;
  #pendingCommit: Promise<Failure | undefined> | undefined;
  #disposal: Promise<void> | undefined;

  constructor(spec: CheckSpec, signal: AbortSignal, config: OverlayConfig) {
    this.#spec = spec;
    this.#config = config;
    this.#excludedPaths = new Set(spec.sandbox?.excludedPaths);
    signal.addEventListener('abort', () => void this.#tracer?.stop());
    this.result = this.#execute(signal).catch((error) => {
      const failure = toFailure(error);
      this.failureCause = failure.cause;
      return signal.aborted ? interruptedFailure : this.#toRelativeFailure(failure);
    });
    this.terminated = this.result.then((result) => ('reason' in result ? this.#dispose() : this.#tracer?.stop()));
  }

  promote(): void {
    this.#isPromoted = true;
    this.#tracer?.promote();
  }

  getSlowdown(): number | undefined {
    return this.#tracer?.getSlowdown();
  }

  async validate(): Promise<Failure | undefined> {
    if (this.#startedAtNs === undefined) return undefined;
    const path = this.#config.previousReadSets.findChangedPath(this.#spec, this.#startedAtNs);
    return path === undefined ? this.#validateReadSet() : this.#toRelativeFailure({ reason: 'stale', detail: path });
  }

  async #execute(signal: AbortSignal): Promise<RunResult> {
    const spec = this.#spec;
    const { launcher, runsDir, limits, previousReadSets } = this.#config;
    const excludedPaths = this.#excludedPaths;
    this.#directory = await createRunDirectory(runsDir);
    const runDir = this.#directory.path;
    using cleanup = new DisposableStack();
    const capture = cleanup.adopt(await OutputCapture.open(runDir, spec), (openedCapture) => openedCapture.close());
    const startedAtNs = await readFileSystemTime(runDir);
    this.#startedAtNs = startedAtNs;
    const layout = createLayout(spec, runDir);
    const shellArgv = [...(spec.sandbox?.launcher ?? []), '/bin/sh', '-s'];
    const request: TraceRequest = {
      ...layout,
      argv: createBubblewrapCommand(
        launcher,
        { ...layout, runDir, hiddenDir: runsDir, cwd: spec.check.cwd },
        shellArgv,
      ),
      env: { PATH: process.env.PATH ?? '', ...spec.sandbox?.env },
      script: createLaunchScript(spec),
      startedAtNs: `${startedAtNs}`,
      hiddenDir: runsDir,
      excludedPaths: [...excludedPaths],
      userNamespace: launcher.userNamespace,
      isNested: spec.sandbox !== undefined,
      limits,
    };
    signal.throwIfAborted();
    this.#tracer = startTracer(request, runDir, capture.stdio, this.#readSet, this.#isPromoted);
    const status = await Promise.race([this.#tracer.result, capture.overflow]);
    if ('reason' in status) throw new JobFailureError(status);
    previousReadSets.record(spec, this.#readSet);
    const { exitCode, cpuMs, contention, linkedPaths } = status;
    const failure =
      capture.finish() ??
      findExitCodeFailure(exitCode) ??
      findContentionFailure(spec.check, contention, capture.getOutput(exitCode, spec.descriptors));
    if (failure) throw new JobFailureError(failure);

    const options = {
      prepopulatedPaths: new Set(status.prepopulatedPaths),
      linkedPaths,
      excludedPaths,
      maxBytes: limits.diskBytes,
    };
    const layers = await readChanges(layout.layers, options);
    const writtenFiles = layers.flatMap(({ writtenEntries }) => writtenEntries);
    const mtimeGroups = groupByMtime(writtenFiles, startedAtNs);
    const writeSet = {
      runDir,
      layers,
      startedAtNs,
      mtimeGroups,
      unlinkedPaths: new Set(status.unlinkedPaths),
      untrackedPaths: layout.untrackedPaths,
    };
    return {
      cpuMs,
      output: { getFiles: (descriptors) => capture.getOutput(exitCode, descriptors) },
      dependencies: { validate: () => this.#validateReadSet() },
      writeSet: { commit: () => this.#commit(writeSet) },
      [Symbol.asyncDispose]: () => this.#dispose(),
    };
  }

  async #validateReadSet(): Promise<Failure | undefined> {
    const detail = await findStaleEntry(this.#readSet, this.#excludedPaths);
    return detail === undefined ? undefined : this.#toRelativeFailure({ reason: 'stale', detail });
  }

  async #commit(writeSet: WriteSet): Promise<Failure | undefined> {
    // A write set can be committed only once.
    if (this.#pendingCommit || this.#disposal) return interruptedFailure;
    const { runsDir } = this.#config;
    this.#pendingCommit = withRunsLock(runsDir, async (lockFd) => {
      await rollBackJournals(runsDir);
      const failure = await this.#validateReadSet();
      if (!failure) await commitWriteSet(writeSet, lockFd);
      return failure;
    }).catch((error) => this.#toRelativeFailure(toFailure(error, 'conflict')));
    return this.#pendingCommit;
  }

  #dispose(): Promise<void> {
    this.#disposal ??= Promise.all([this.#tracer?.stop(), this.#pendingCommit]).then(() => this.#directory?.remove());
    return this.#disposal;
  }

  /** Rewrites the path in `detail` relative to the worktree. */
  #toRelativeFailure({ reason, detail }: Failure): Failure {
    const { worktree } = this.#spec;
    if (detail === undefined) return { reason };
    return {
      reason,
      detail: isWithin(detail, worktree) ? relative(worktree, detail) || '.' : detail.replace(` ${worktree}/`, ' '),
    };
  }
}

/** The agent's shell prints an additional message for these exit codes, and a signal may come from the OOM killer. */
function findExitCodeFailure(exitCode: number): Failure | undefined {
  if (exitCode === 126 || exitCode === 127) {
    return { reason: 'error', detail: `a program could not be started (exit code ${exitCode})` };
  }
  if (exitCode <= 128 || exitCode >= 160) return undefined;
  return { reason: 'error', detail: `the command was terminated by signal ${exitCode - 128}` };
}
