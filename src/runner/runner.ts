import { type Failure, type FailureReason, formatFailure } from '../engine/failure.ts';
import type { Capabilities } from '../engine/job.ts';
import type { Check } from '../engine/operation.ts';
import { getErrorCode } from '../util/errors.ts';

/** `callMs` is the duration of the call alone, set if the job also spent time that a real call would not spend. */
export type RunOutcome = { result?: string; cpuMs?: number; callMs?: number } | { failure: Failure };

export type DescriptorType = 'file' | 'pipe';

/** The sandbox of a client, inside which a job runs. */
export interface ClientSandbox {
  /** The prefix of the command. The launcher is started with `env`, never with the shell's environment. */
  launcher: readonly string[];
  env: Readonly<Record<string, string>>;
  /** Absolute paths that the launcher creates or rewrites. They are never committed and never make a run stale. */
  excludedPaths: readonly string[];
  /** Directories that the launcher must be able to write to. */
  writableDirectories?: readonly string[];
}

/**
 * Starts `argv` inside the client's sandbox, in any working directory, and ignores its output. Settles when the process
 * has exited, and kills the process on `signal`. `argv` contains no secret.
 */
export type Launch = (argv: readonly string[], signal: AbortSignal) => Promise<unknown>;

/** Everything that a check needs in order to run as in the agent's shell. */
export interface CheckSpec {
  check: Check;
  /** The worktree that contains `check.cwd`. */
  worktree: string;
  /** The shell's whole environment, with the inline variables applied. Never written to disk or a command line. */
  env: Readonly<Record<string, string>>;
  umask: number;
  /** The descriptor types of the real call's stdout and stderr. With merged streams, `stdout` applies to both. */
  descriptors: { stdout: DescriptorType; stderr: DescriptorType };
  sandbox?: ClientSandbox;
  /** Set for a sandbox that only the client can enter. Of `sandbox`, only `excludedPaths` is then used. */
  launch?: Launch;
  /** Matches the names of the variables that `launch` sets anew for each process. They override `env`. */
  launchVariables?: RegExp;
  /** The expected duration of the real command. */
  expectedMs: number;
}

/** Paths of output files, which exist until the result is disposed of. With merged streams there is no `stderr`. */
export interface CheckOutput {
  exitCode: number;
  stdout: string;
  stderr?: string;
}

/** The result of a finished check. Disposal deletes its output and any uncommitted writes. */
export interface RunResult extends AsyncDisposable {
  readonly cpuMs?: number;
  /** `getFiles` fails unless a real run that wrote to `descriptors` would have produced the same bytes. */
  readonly output: { getFiles(descriptors: CheckSpec['descriptors']): CheckOutput | Failure };
  readonly dependencies: { validate(): Promise<Failure | undefined> };
  /** `commit` validates the dependencies and then applies the writes. After a failure nothing has changed. */
  readonly writeSet: { commit(): Promise<Failure | undefined> };
}

/** A check that a back end has started. Expected failures are values: none of these promises rejects. */
export interface ActiveRun {
  readonly result: Promise<RunResult | Failure>;
  /** Resolves after `result`, once every process has exited and the files of a failed run are deleted. */
  readonly terminated: Promise<void>;
  /** Raises the run to the priority of a real call. */
  promote(): void;
  /** Validates the dependencies that are known before there is a result. */
  validate(): Promise<Failure | undefined>;
  /** Returns the run time so far divided by that of a real call, if the overhead is measurable. */
  getSlowdown?(): number | undefined;
}

/** The cause of a back end's probe failure. `doctor` prints a different fix for each cause. */
export type ProbeFailureCause =
  /** Not Linux on x64 or arm64. */
  | 'platform'
  | 'no-bubblewrap'
  /** Ubuntu denies user namespaces to programs without an AppArmor profile. */
  | 'apparmor'
  /** Namespaces or a new /proc mount are denied, as in most containers. */
  | 'namespaces'
  /** The kernel cannot mount an overlay. */
  | 'overlay'
  /** The state directory is itself on an overlay, as a container's root is. */
  | 'state-on-overlay'
  /** Syscalls cannot be traced: koffi does not load, or another seccomp listener is installed. */
  | 'tap'
  | 'other';

export interface ProbeFailure extends Failure {
  cause: ProbeFailureCause;
  /** The path of the bubblewrap binary that was probed. */
  bubblewrap?: string;
}

export interface BackendOptions {
  stateDir: string;
  /** Bubblewrap binaries to probe after the one on PATH. */
  bubblewrapPaths?: readonly string[];
}

/** One mechanism for executing checks. backends.ts lists all of them. */
export interface RunnerBackend {
  readonly capabilities: Capabilities;
  /** Whether `start` honours `spec.launch`. Such a back end must work without a probe. */
  readonly supportsLaunch: boolean;
  /** Tests whether the back end works on this machine. Never rejects. */
  probe(): Promise<ProbeFailure | undefined>;
  /** Requires a successful probe. `signal` stops a run that has no result yet. */
  start(spec: CheckSpec, signal: AbortSignal): ActiveRun;
}

/** A failure that, during a probe, also identifies why the back end is unavailable. */
export type RunFailure = Failure & { cause?: ProbeFailureCause };

export const interruptedFailure: Failure = { reason: 'interrupted' };

/** Unwinds a run or a commit. The back end converts the error to its `failure`. */
export class JobFailureError extends Error {
  readonly failure: RunFailure;

  constructor(failure: RunFailure) {
    super(formatFailure(failure));
    this.failure = failure;
  }
}

/** Fails the run with an isolation violation: the command may have behaved differently from a real call. */
export function throwViolation(detail: string): never {
  throw new JobFailureError({ reason: 'tainted', detail });
}

/** Returns the failure of a `JobFailureError`. Any other `error` is an internal or system error, and gets `reason`. */
export function toFailure(error: unknown, reason: FailureReason = 'error'): RunFailure {
  return error instanceof JobFailureError ? error.failure : { reason, detail: getErrorCode(error) ?? String(error) };
}
