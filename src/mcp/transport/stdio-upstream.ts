import { type ChildProcess, type spawn, spawnSync } from 'node:child_process';
import { convertProcessSignalToExitCode } from 'node:util';
import { spawn as crossSpawn } from 'cross-spawn';
import { withTimeout } from '../../util/async.ts';
import { getErrorCode } from '../../util/errors.ts';
import { applyBackpressure, readMessages, writeMessage } from '../jsonrpc/framing.ts';
import { findMember, splitElements } from '../jsonrpc/json-bytes.ts';
import type { Message } from '../jsonrpc/message.ts';
import type { CommandTarget, Upstream, UpstreamEvents, UpstreamExit } from './upstream.ts';

const isWindows = process.platform === 'win32';
/** Both shutdown steps fit within the two seconds that clients allow a server to exit. */
const stopGraceMs = 800;
const spawnErrorTexts: Record<string, string> = {
  ENOENT: 'there is no such command',
  // Also reported for a missing command, if a directory on PATH is inaccessible.
  EACCES: 'there is no such command that this user may run',
};

/** Starts a server in a new process group, so that closing also terminates the server's descendants. */
export function openStdioUpstream({ command, env, cwd }: CommandTarget, events: UpstreamEvents): Upstream {
  const [program = '', ...args] = command;
  const spawnProcess = crossSpawn as typeof spawn;
  const child = spawnProcess(program, args, { env, cwd, stdio: ['pipe', 'pipe', 'inherit'], detached: !isWindows });
  const sendMessage = (message: Message) => writeMessage(child.stdin, message);
  // The exit event reports a terminated server.
  child.stdin.on('error', () => {});
  readMessages(child.stdout, {
    onMessage: (message) =>
      isProtocolMessage(message) ? events.onMessage(message) : writeMessage(process.stderr, message),
    sendResponse: sendMessage,
  });
  applyBackpressure(child.stdout, events.getBackpressure);

  const closeEvent = new Promise((resolve) => child.on('close', resolve));
  let exitStatus: UpstreamExit | undefined;
  let pendingStop: Promise<void> | undefined;
  const close = () => (pendingStop ??= stopServer());
  child.on('error', (error) => {
    const cause = spawnErrorTexts[getErrorCode(error) ?? ''] ?? error.message;
    exitStatus = { reason: `Cannot start ${program}: ${cause}`, exitCode: 1 };
    void close();
  });
  child.on('exit', (code, signal) => {
    const reason = `The server ${program} ended with ${signal ?? `exit code ${code}`}`;
    exitStatus ??= { reason, exitCode: code ?? convertProcessSignalToExitCode(signal as NodeJS.Signals) };
    void close();
  });

  async function stopServer(): Promise<void> {
    child.stdin.end();
    // After the exit, the server's last messages may still be in the pipe.
    await withTimeout(stopGraceMs, closeEvent);
    const statusBeforeSignal = exitStatus;
    killProcessTree(child, 'SIGTERM');
    await withTimeout(stopGraceMs, closeEvent);
    killProcessTree(child, 'SIGKILL');
    events.onEnded(statusBeforeSignal ?? { reason: `The server ${program} was stopped`, exitCode: 0 });
  }
  return { send: sendMessage, close };
}

/** Banners and log lines on a server's stdout break clients, and are redirected to stderr. */
function isProtocolMessage(message: Message): boolean {
  const { bytes, id, method } = message;
  return (
    (id ?? method ?? message.fields.get('jsonrpc') ?? findMember(splitElements(bytes)[0], 'jsonrpc')) !== undefined
  );
}

function killProcessTree({ pid, exitCode }: ChildProcess, signal: NodeJS.Signals): void {
  if (pid === undefined) return;
  try {
    if (!isWindows) process.kill(-pid, signal);
    else if (exitCode === null) spawnSync('taskkill', ['/pid', String(pid), '/t', '/f'], { stdio: 'ignore' });
  } catch {
    // The process group no longer exists.
  }
}
