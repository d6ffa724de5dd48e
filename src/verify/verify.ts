import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { convertProcessSignalToExitCode } from 'node:util';
import { spawn } from 'cross-spawn';
import { getStateDirectory } from '../config/paths.ts';
import type { CallId } from '../engine/events.ts';
import type { Check } from '../engine/operation.ts';
import { getCheckEnvironment } from '../host/checks/shell-environments.ts';
import type { ShellContext } from '../host/checks/shell-request.ts';
import type { Host } from '../host/host.ts';
import { acquireLease, removeStaleLeases } from '../platform/leases.ts';
import { ProcessTree } from '../platform/process-table.ts';
import { OutputCapture } from '../runner/capture.ts';
import type { ClientSandbox } from '../runner/runner.ts';
import { getErrorCode, getErrorMessage } from '../util/errors.ts';
import { quoteWord, quoteWords } from '../util/text.ts';
import { createVerifyError, toVerifyResponse, type VerifyResponse, verifyTimeoutMs } from './tool.ts';
import { createVerifierCall, getVerifyTiming } from './verifier.ts';

/** Distinguishes a failure of the command from a failure of the sandbox launcher. */
const sandboxStartMarker = 'speculate: inside the sandbox';

interface RunRequest {
  check: Check;
  context: ShellContext;
  sandbox?: ClientSandbox;
  /** The parent directory of the captured output. */
  runsDirectory: string;
  signal: AbortSignal;
}

/** A permitted call of the verify tool. */
export interface Verification {
  id: CallId;
  check: Check;
  cwd: string;
  /** The context of the agent's commands, without the check's variable assignments. */
  context: ShellContext;
  sandbox?: ClientSandbox;
  signal: AbortSignal;
}

/** Runs a check in the real worktree, as the agent's shell would. Rejects if the check produces no result. */
async function runOnDemand(request: RunRequest): Promise<{ exitCode: number; output: string }> {
  const { check, context, runsDirectory } = request;
  removeStaleLeases(runsDirectory);
  using cleanup = new DisposableStack();
  const lease = await acquireLease(runsDirectory, 'run');
  cleanup.defer(() => lease.release());
  const capture = await OutputCapture.open(lease.dir, { check, descriptors: context.descriptors });
  cleanup.defer(() => capture.close());
  const exitCode = await runCommand(capture, request);
  const output = capture.finish() ?? capture.getOutput(exitCode, context.descriptors);
  if ('reason' in output) throw new Error('the output exceeded the capture limit');
  return { exitCode, output: readFileSync(output.stdout, 'utf8') };
}

async function runCommand(capture: OutputCapture, { check, context, sandbox, signal }: RunRequest): Promise<number> {
  signal.throwIfAborted();
  const [output] = capture.stdio;
  const [program = '', ...args] = sandbox ? [...sandbox.launcher, '/usr/bin/env', '-i', '/bin/sh'] : check.argv;
  const child = spawn(program, args, {
    cwd: check.cwd,
    env: sandbox?.env ?? context.env,
    stdio: sandbox ? ['pipe', output, 'pipe'] : ['ignore', output, output],
    detached: true,
  });
  // The launcher's warnings are not part of the result.
  let launcherStderr = '';
  child.stderr?.on('data', (chunk) => (launcherStderr = (launcherStderr + chunk).slice(-2000)));
  child.stdin?.on('error', () => {}).end(createSandboxScript(check, context));

  const { promise: abortReason, resolve: abortRun } = Promise.withResolvers<string>();
  using _timeout = setTimeout(
    abortRun,
    verifyTimeoutMs,
    `the command timed out after ${verifyTimeoutMs / 60_000} minutes`,
  );
  signal.addEventListener('abort', () => abortRun('the call was cancelled'));
  void capture.overflow.then(() => abortRun('the command was stopped because the output exceeded the capture limit'));
  const exitResult = await Promise.race([once(child, 'close'), abortReason]).catch((error) =>
    getErrorCode(error) === 'ENOENT' ? `${program} or ${check.cwd} was not found` : String(error),
  );
  if (typeof exitResult === 'string') {
    if (child.pid) await new ProcessTree(child.pid).stop();
    throw new Error(exitResult);
  }
  const [code, exitSignal] = exitResult as [number | null, NodeJS.Signals];
  if (sandbox && code !== 0 && !launcherStderr.includes(sandboxStartMarker))
    throw new Error(`the sandbox did not start the command: ${launcherStderr.trim()}`);
  return code ?? convertProcessSignalToExitCode(exitSignal);
}

/** The script is sent on stdin, which hides the environment from command lines and from the launcher. */
function createSandboxScript({ argv, cwd }: Check, { env, umask }: ShellContext): string {
  const variables = Object.entries(env).filter(([name]) => /^[A-Za-z_]\w*$/.test(name));
  return [
    `echo ${sandboxStartMarker} >&2`,
    'exec 2>&1',
    `cd ${quoteWord(cwd)} || exit`,
    `umask ${umask.toString(8)}`,
    ...variables.map(([name, value]) => `command export ${name}=${quoteWord(value)} 2>/dev/null`),
    `exec ${quoteWords(argv)} </dev/null\n`,
  ].join('\n');
}

/** For clients whose shell Speculate cannot call: looks up the check's job, and runs the check on a miss. */
export async function runVerification(host: Host, verification: Verification): Promise<VerifyResponse> {
  const { id, check, cwd, sandbox, signal } = verification;
  const env = getCheckEnvironment(check, verification.context.env);
  const context = { ...verification.context, env, isSandboxed: sandbox !== undefined };
  const call = createVerifierCall(check, cwd);
  const startedAt = performance.now();
  host.observe({ type: 'call-started', id, call });
  try {
    const servedOutput = await host.checks?.lookUp(id, check, context, signal);
    const runsDirectory = join(getStateDirectory(host.settings), 'on-demand');
    const result = servedOutput
      ? { exitCode: servedOutput.exitCode, output: readFileSync(servedOutput.stdout, 'utf8') }
      : await runOnDemand({ check, context, sandbox, runsDirectory, signal });
    host.observe({ type: 'call-finished', id, failed: result.exitCode !== 0, result: result.output.slice(-16_000) });
    return toVerifyResponse({
      command: call.line,
      ...result,
      ...getVerifyTiming(host, id, performance.now() - startedAt),
    });
  } catch (error) {
    // An incomplete run must not train the predictor.
    host.observe({ type: 'call-denied', id, call });
    return createVerifyError(
      `\`${call.line}\` gave no result: ${signal.aborted ? 'the call was cancelled' : getErrorMessage(error)}.`,
    );
  }
}
