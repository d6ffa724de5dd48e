import { join } from 'node:path';
import type { Operation } from '../../../engine/operation.ts';
import type { ShellContext } from '../../../host/checks/shell-request.ts';
import type { Client, PermissionDecision } from '../../../host/client.ts';
import { findPlaceholders } from '../../../integration/launch/placeholders.ts';
import type { ClientSandbox, Launch } from '../../../runner/runner.ts';
import { type ClientDecision, type ModCalls, pluginName } from '../protocol.ts';
import { hasMatchingHook, hasOtherPlugins } from '../settings.ts';
import type { ModReadSource } from './read-source.ts';

/** Claude Code's sandbox gives new proxy credentials to every sandboxed process. */
const sandboxVariable = /proxy|^GIT_SSH_COMMAND$/i;

const shellPrefixVariable = 'CLAUDE_CODE_SHELL_PREFIX';

const protectedConfigNames =
  'agents commands hooks launch.json loop.md output-styles routines scheduled_tasks.json settings.json';
/** While a sandboxed process runs, the client creates an empty read-only placeholder at each of these that is absent. */
const protectedPaths = [
  ...'.bash_profile .bashrc .gitconfig .gitmodules .idea .mcp.json .profile .ripgreprc .vscode .zprofile .zshrc'.split(
    ' ',
  ),
  ...`${protectedConfigNames} settings.local.json skills workflows`.split(' ').map((name) => `.claude/${name}`),
  '.git/config.lock',
];

/** Describes the sandbox that only Claude Code can enter. Replacing a placeholder with a file changes the description. */
function describeSandbox(dirs: readonly string[]): ClientSandbox {
  const paths = [...new Set(dirs)].flatMap((dir) => protectedPaths.map((name) => join(dir, name)));
  const excludedPaths = findPlaceholders(paths, (stats) => stats.isFile() && stats.size === 0 && !(stats.mode & 0o222));
  return { launcher: [], env: {}, excludedPaths };
}

/** Claude Code adds `safe.bareRepository` only to the shell of a git line, so a later check lacks that setting. */
export function removeGitLineSetting({ GIT_CONFIG_PARAMETERS, ...env }: ShellContext['env']): ShellContext['env'] {
  const remainder = GIT_CONFIG_PARAMETERS?.replace(/ ?'safe\.bareRepository=explicit'$/, '');
  return remainder ? { ...env, GIT_CONFIG_PARAMETERS: remainder } : env;
}

/** Queries Claude Code's rules, shell and sandbox through the mod. */
export class ClaudeClient implements Client {
  readonly normalizeEnvironment = removeGitLineSetting;
  permissionMode: string | undefined;
  readonly #mod: ModCalls;
  readonly readSource: ModReadSource;
  readonly #projectDir: string;
  #isSandboxed = false;
  #lastLaunchId = 0;

  constructor(mod: ModCalls, readSource: ModReadSource, projectDir: string) {
    this.#projectDir = projectDir;
    this.#mod = mod;
    this.readSource = readSource;
  }

  get volatileEnv(): RegExp | undefined {
    return this.#isSandboxed ? sandboxVariable : undefined;
  }

  get launch(): Launch | undefined {
    if (!this.#isSandboxed) return undefined;
    return (argv, signal) => {
      const id = ++this.#lastLaunchId;
      signal.addEventListener('abort', () => this.#mod.kill(id));
      return this.#mod.launch(id, argv);
    };
  }

  /** The prefix wraps every command, often in a sandbox, and may remove its variable from the shell's `env`. */
  findRestriction(env: ShellContext['env']): string | undefined {
    return env[shellPrefixVariable] || process.env[shellPrefixVariable] ? shellPrefixVariable : undefined;
  }

  async detectSandbox(): Promise<void> {
    this.#isSandboxed = await this.#mod.isSandboxed();
  }

  async checkPermission(operation: Operation): Promise<PermissionDecision> {
    if (operation.kind === 'check') {
      const decision = await this.checkLinePermission(operation.text);
      return this.#isSandboxed
        ? { ...decision, sandbox: describeSandbox([this.#projectDir, operation.cwd]) }
        : decision;
    }
    const tool = this.readSource.findToolName(operation);
    if (!tool) return { status: 'refused' };
    const clientDecision = await this.#mod.check(tool, operation.args);
    // The user's hooks would fire for the prefetch, and again for the real call.
    return {
      status: toPermissionStatus(clientDecision),
      hasUserHook: hasMatchingHook(clientDecision.settings, tool, /^(Pre|Post)ToolUse/),
    };
  }

  async checkLinePermission(command: string, hookEvents = /^PreToolUse$/): Promise<PermissionDecision> {
    // Detection is cheap while the sandbox is disabled. If the sandbox is disabled later, `launch` fails.
    const [clientDecision] = await Promise.all([
      this.#mod.check('Bash', { command }),
      this.#isSandboxed || this.detectSandbox(),
    ]);
    // The settings do not list the hooks of other plugins.
    const hasUserHook =
      hasMatchingHook(clientDecision.settings, 'Bash', hookEvents) || hasOtherPlugins(clientDecision.settings);
    return { status: toPermissionStatus(clientDecision), hasUserHook };
  }

  async getVersion(): Promise<string> {
    return `Claude Code ${await this.#mod.getVersion()}`;
  }

  notifyUser(text: string): void {
    this.#mod.tell(text.replace(`${pluginName}: `, ''));
  }
}

function toPermissionStatus({ decision, explicit }: ClientDecision): PermissionDecision['status'] {
  if (decision === 'allow') return 'allowed';
  return decision === 'ask' && !explicit ? 'no-rule' : 'refused';
}
