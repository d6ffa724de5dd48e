import type { ChildProcessByStdio } from 'node:child_process';
import { once } from 'node:events';
import type { Readable, Writable } from 'node:stream';
import { parseArgs } from 'node:util';
import { spawn } from 'cross-spawn';
import { isDisabled, loadSettings } from '../../../config/config.ts';
import { onCrash } from '../../../host/crash-handler.ts';
import { type ExitStatus, runClient, toExitStatus } from '../../../integration/launch/launch.ts';
import { onStopSignal } from '../../../platform/processes.ts';
import { createConfigFlags, parseCodexArguments, parseOverrides } from '../launch/arguments.ts';
import { createSandboxServerConfig } from '../server-entries.ts';
import { AppServerRelay } from './relay.ts';

const nonServerArgument = /^(daemon|proxy|generate-[\w-]+|--print-startup-config)$/;

/** Runs `codex app-server` with `argv` until the server exits. A server on stdio runs behind `AppServerRelay`. */
export async function runAppServer(binary: string, argv: readonly string[], configFile?: string): Promise<ExitStatus> {
  const runUnwrapped = () => runClient(binary, { args: ['app-server', ...argv] });
  const args = parseCodexArguments(argv);
  if (!args || isDisabled() || argv.some((argument) => nonServerArgument.test(argument))) return runUnwrapped();
  const { listen } = parseArgs({ args: [...argv], options: { listen: { type: 'string' } }, strict: false }).values;
  if (listen !== undefined && listen !== 'stdio://') {
    console.error('speculate: inactive in this session: only stdio is relayed');
    return runUnwrapped();
  }

  const settings = await loadSettings(configFile);
  const managedFlags = createConfigFlags(createSandboxServerConfig(), parseOverrides(args.overrides));
  const child = spawn(binary, ['app-server', ...args.insertFlags(managedFlags)], {
    stdio: ['pipe', 'pipe', 'inherit'],
  }) as ChildProcessByStdio<Writable, Readable, null>;
  const flags = args.overrides.flatMap((override) => ['-c', override]);
  const client = { input: process.stdin, output: process.stdout };
  const relay = new AppServerRelay(client, { input: child.stdout, output: child.stdin }, { binary, flags, settings });
  child.stdin.on('error', () => {});
  process.stdin.on('end', () => child.stdin.end());
  process.stdout.on('error', () => child.stdout.destroy());
  onStopSignal((signal) => child.kill(signal));
  // The hosts run in this process, and an error in a host must not close the client's connection.
  onCrash(async () => {});

  const [code, signal] = await once(child, 'close');
  await relay.close();
  await new Promise((resolve) => process.stdout.write('', resolve));
  return toExitStatus(code, signal);
}
