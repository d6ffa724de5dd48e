import { isatty } from 'node:tty';
import { convertProcessSignalToExitCode } from 'node:util';
import { spawn } from 'cross-spawn';
import type { Settings } from '../../engine/settings.ts';
import type { SessionResult } from '../../host/host.ts';
import { getErrorMessage, UserError } from '../../util/errors.ts';

export type ObserveMode = 'hooks' | 'proxy' | 'off';

export interface LaunchRequest {
  /** The path of the client's executable. */
  binary: string;
  /** The arguments that the user gave for the client. */
  args: readonly string[];
  cwd: string;
  settings: Settings;
  /** The file given with `--config`. */
  configFile?: string;
  observe: ObserveMode;
  /** Whether to offer `prefetch_verify` to the model. */
  verifyTool?: boolean;
}

/** A client's command line for one session with speculation. */
export interface LaunchPlan {
  args: readonly string[];
  /** Variables that are added to the inherited environment. */
  env?: Readonly<Record<string, string>>;
  /** The name of the session's host, if known before the client starts. */
  session?: string;
  /** The active mode, which may observe less than the requested mode. */
  observe: ObserveMode;
  /** Whether the session uses the interactive terminal interface. */
  interactive: boolean;
  /** The reason that isolated runs are unavailable with this client on any machine. */
  isolationUnavailableReason?: string;
  /** The reason that no check can be served in this session. */
  checksUnavailableReason?: string;
  /** Notes for the launch banner, such as what was trusted and which servers are not wrapped. */
  notes: readonly string[];
  /** The reason that the launch uses the client's fallback integration. */
  fallback?: string;
  /** The reason to report the session as inactive if `finish` returns no result. */
  inactiveReason?: string;
  /** Called if the client failed without counters. Returns another planner if the client rejected `args`. */
  findRetryPlanner?(): Planner | undefined;
  onClientStart?(clientPid: number): void;
  /** Called after the client has exited. Removes the launch's files, and returns the session's result, if any. */
  finish(): Promise<SessionResult | undefined>;
}

/** Returns `undefined` for arguments that start no session, such as `--version`. Those are passed on unchanged. */
export type Planner = (request: LaunchRequest) => Promise<LaunchPlan | undefined>;

export type ExitStatus = { code: number; signal?: NodeJS.Signals };

/** Runs the client with inherited stdio, and resolves when the client exits. */
export function runClient(
  binary: string,
  { args, env, onClientStart }: Pick<LaunchPlan, 'args' | 'env' | 'onClientStart'>,
): Promise<ExitStatus> {
  const child = spawn(binary, args, { stdio: 'inherit', env: { ...process.env, ...env } });
  if (child.pid) onClientStart?.(child.pid);
  // A terminal also sends keyboard signals to the client, which would treat a forwarded copy as a second Ctrl-C.
  const isSentByTerminal = (signal: NodeJS.Signals) => isatty(0) && ['SIGINT', 'SIGQUIT'].includes(signal);
  for (const signal of ['SIGINT', 'SIGQUIT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(signal, () => isSentByTerminal(signal) || child.kill(signal));
  }
  return new Promise((resolve, reject) => {
    child.on('error', (error) => reject(new UserError(`Cannot start ${binary}: ${getErrorMessage(error)}`)));
    child.on('exit', (code, signal) => resolve(toExitStatus(code, signal)));
  });
}

export function toExitStatus(code: number | null, signal: NodeJS.Signals | null): ExitStatus {
  return signal ? { code: convertProcessSignalToExitCode(signal), signal } : { code: code ?? 1 };
}

/** Exits this process with the given exit code or signal. */
export function exitWithStatus({ code, signal }: ExitStatus): never {
  if (signal) process.removeAllListeners(signal).kill(process.pid, signal);
  process.exit(code);
}
