// Enters Codex's sandbox, and probes a sandboxed shell's environment. A lookup compares the whole environment, so a
// wrong probe result wastes a job and never serves a wrong output.
import { execFile } from 'node:child_process';
import { existsSync, readdirSync, realpathSync, type Stats } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import type { ShellContext } from '../../../host/checks/shell-request.ts';
import { findPlaceholders } from '../../../integration/launch/placeholders.ts';
import type { ClientSandbox } from '../../../runner/runner.ts';
import { type JsonObject, toObject } from '../../../util/json.ts';
import { quoteWords } from '../../../util/text.ts';
import { findCodexResource } from '../binary.ts';
import type { ResolvedConfig } from '../config.ts';
import { getLoginShell } from '../launch/shell-startup.ts';

/** The variables that Codex sets for every command. */
const fixedVariables = { NO_COLOR: '1', CODEX_CI: '1', TERM: 'dumb', PAGER: 'cat', GIT_PAGER: 'cat', GH_PAGER: 'cat' };
const localeVariables = { LANG: 'C.UTF-8', LC_ALL: 'C.UTF-8', LC_CTYPE: 'C.UTF-8' };
const printEnvScript = String.raw`printf '\0\0'; exec /usr/bin/env -0`;

export interface ProbeOptions {
  binary: string;
  /** The thread's sandbox, in which the shell runs. */
  sandboxState: JsonObject;
  /** The session's `-c` flags. */
  flags: readonly string[];
}

/** The fields of `codex/sandbox-state` that Speculate reads. The whole value is passed back to Codex. */
interface SandboxState {
  permissionProfile?: {
    type?: string;
    network?: string;
    file_system?: { type?: string; entries?: { path: { path?: string }; access: string }[] };
  };
}

/** Returns the sandbox of a thread in `sandboxState`, or undefined if its commands run without one. */
export function createClientSandbox(
  sandboxState: JsonObject,
  binary: string,
  codexHome: string,
): ClientSandbox | undefined {
  const { type, network, file_system: files } = (sandboxState as SandboxState).permissionProfile ?? {};
  if (type === 'disabled' || type === 'external') return undefined;
  if (files?.type === 'unrestricted' && network === 'enabled') return undefined;
  const { HOME, PATH, TMPDIR } = process.env;
  const env = { ...(HOME && { HOME }), ...(PATH && { PATH }), ...(TMPDIR && { TMPDIR }), CODEX_HOME: codexHome };
  const protectedPaths = (files?.entries ?? []).flatMap(({ path, access }) => (access !== 'write' && path.path) || []);
  return {
    launcher: createSandboxCommand(sandboxState, binary),
    env,
    writableDirectories: [codexHome],
    excludedPaths: [join(codexHome, 'tmp'), ...findPlaceholders(protectedPaths, isEmpty)],
  };
}

function createSandboxCommand(sandboxState: JsonObject, binary: string): string[] {
  return [binary, 'sandbox', '--sandbox-state-json', JSON.stringify(sandboxState), '--'];
}

function isEmpty(stats: Stats, path: string): boolean {
  return stats.isDirectory() ? readdirSync(path).length === 0 : stats.size === 0;
}

export function getSandboxCwd(sandboxState: JsonObject): string {
  return realpathSync(fileURLToPath(String(sandboxState.sandboxCwd)));
}

/** Returns the context of a login shell, after Codex's environment filters. */
export async function probeLoginShell(options: ProbeOptions): Promise<ShellContext> {
  return createShellContext(options, {
    ...(await readShellEnv(options, [getLoginShell(), '-lc', printEnvScript])),
    ...fixedVariables,
  });
}

/** Finds the file in which Codex saves the state of the user's profile, if that file exists yet. */
export function findShellSnapshot(thread: string, codexHome: string): string | undefined {
  const dir = join(codexHome, 'shell_snapshots');
  const names = (existsSync(dir) ? readdirSync(dir) : []).filter((name) => name.startsWith(`${thread}.`));
  const latestName = names.sort().findLast((name) => name.endsWith('.sh'));
  return latestName && join(dir, latestName);
}

/** Returns the context of a command in the thread's directory. `snapshot` has only variables that pass Codex's filters. */
export async function probeSnapshotShell(
  options: ProbeOptions,
  snapshot: string,
  { config }: ResolvedConfig,
): Promise<ShellContext> {
  const shell = getLoginShell();
  const initialVariables = Object.entries({ ...fixedVariables, ...localeVariables, COLORTERM: '', SHLVL: '1' }).map(
    (pair) => pair.join('='),
  );
  const script = `. ${quoteWords([snapshot])} >/dev/null 2>&1; exec ${quoteWords([shell, '-c', printEnvScript])}`;
  const [snapshotEnv, { stdout: version }] = await Promise.all([
    readShellEnv(options, ['/usr/bin/env', '-i', ...initialVariables, shell, '-c', script]),
    promisify(execFile)(options.binary, ['--version'], { timeout: 10_000 }),
  ]);
  // Speculate's startup files restore these three variables.
  const { BASH_ENV, ZDOTDIR, SHLVL, ...policyEnv } = config.shell_environment_policy?.set ?? {};
  const context = createShellContext(options, { ...snapshotEnv, ...policyEnv });
  const isOffline = toObject(options.sandboxState.permissionProfile).network === 'restricted';
  const env = {
    ...context.env,
    PATH: [findCodexResource(options.binary, 'codex-path') ?? [], context.env.PATH ?? []].flat().join(delimiter),
    CODEX_VERSION: version.trim().split(' ').at(-1) as string,
    CODEX_APPLY_PATCH_PRESERVE_LINE_ENDINGS: '1',
    ...(isOffline && { CODEX_SANDBOX_NETWORK_DISABLED: '1' }),
    ...(context.isSandboxed && process.platform === 'darwin' && { CODEX_SANDBOX: 'seatbelt' }),
  };
  return { ...context, env };
}

async function readShellEnv(
  { binary, sandboxState, flags }: ProbeOptions,
  argv: string[],
): Promise<Record<string, string>> {
  const args = [...flags, ...createSandboxCommand(sandboxState, binary).slice(1), ...argv];
  const execution = promisify(execFile)(binary, args, { cwd: getSandboxCwd(sandboxState), timeout: 30_000 });
  execution.child.stdin?.end();
  const { stdout } = await execution.catch(() => {
    // Node's error message quotes the command line and the output of the user's profile.
    throw new Error("the user's login shell did not start in the sandbox");
  });
  const variables = stdout.slice(stdout.indexOf('\0\0')).split('\0').filter(Boolean);
  return Object.fromEntries(variables.map((entry) => entry.split(/=(.*)/s, 2)));
}

function createShellContext({ sandboxState, binary }: ProbeOptions, env: Record<string, string>): ShellContext {
  const isSandboxed = createClientSandbox(sandboxState, binary, '') !== undefined;
  return { env, umask: process.umask(), descriptors: { stdout: 'pipe', stderr: 'pipe' }, isSandboxed };
}
