// Speculate's hooks in Codex's config format. Each one calls the hook server, a hidden MCP server.
import type { Json, JsonObject } from '../../engine/operation.ts';
import type { ListedHook, ResolvedConfig } from './config.ts';

export const hookServerName = 'speculate_hooks';
export const hookToolName = 'hook';
/** Notifies the hook server that the session ends with its first turn. */
export const oneTurnFlag = '--one-turn';

/** The message from the hook server to the host: the fields of one hook and of its `_meta`. */
export type HookCall = {
  hook_event_name: string;
  session_id: string;
  /** In a tool's hook, the call's working directory. Otherwise the thread's. */
  cwd: string;
  /** Null in a session that is not saved. */
  transcript_path: string | null;
  prompt?: string;
  tool_name?: string;
  tool_input?: { command?: string };
  tool_use_id?: string;
  tool_response?: Json;
  thread: string;
  sandboxState?: JsonObject;
  codexExecutable?: string;
};

const timeoutSeconds = 10;
/** Codex warns at every startup about a longer timeout. */
const interruptTimeoutSeconds = 3;
const nonShellTools = 'apply_patch|request_permissions|mcp__.*';

/** A reference to a field that the event lacks fails the hook, so each hook lists its `eventFields`. */
function createHookHandler(...eventFields: (keyof HookCall)[]): JsonObject {
  const fields = ['hook_event_name', 'session_id', 'cwd', 'transcript_path', ...eventFields];
  const input = Object.fromEntries(fields.map((field) => [field, `\${${field}}`]));
  return { type: 'mcp_tool', server: hookServerName, tool: hookToolName, input, timeout: timeoutSeconds };
}

function createHookGroup(matcher: string | undefined, ...eventFields: (keyof HookCall)[]): JsonObject {
  return { ...(matcher && { matcher: `^(${matcher})$` }), hooks: [createHookHandler(...eventFields)] };
}

/** Keyed by event. Codex trusts a hook by its hash, so no value may differ between machines, launches or releases. */
export const hookGroups: Readonly<Record<string, JsonObject[]>> = {
  UserPromptSubmit: [createHookGroup(undefined, 'prompt')],
  PreToolUse: [createHookGroup(`Bash|${nonShellTools}`, 'tool_name', 'tool_input', 'tool_use_id')],
  PermissionRequest: [createHookGroup('Bash', 'tool_input')],
  PostToolUse: [createHookGroup('Bash', 'tool_use_id', 'tool_response'), createHookGroup(nonShellTools, 'tool_use_id')],
  PreModelRequest: [createHookGroup(undefined)],
  Stop: [createHookGroup(undefined)],
  Interrupt: [{ hooks: [{ ...createHookHandler(), timeout: interruptTimeoutSeconds }] }],
};

/** Codex passes few variables to a server by default. These locate the files of Codex and Speculate. */
const locationVariables =
  'CODEX_HOME TMPDIR XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME SPECULATE_STATE_DIR SPECULATE_DISABLE';

/** Returns the `mcp_servers` entry for the given argv. The server's tool is hidden from the model. */
export function createHookServerEntry([command = '', ...args]: readonly string[]): JsonObject {
  const omit_tools_from = ['direct', 'deferred', 'code_mode'];
  return { command, args, enabled: true, env_vars: locationVariables.split(' '), omit_tools_from };
}

/** The suffix of the SessionStart command that `on` saves. */
export const syncMarker = `# ${hookServerName}`;

export function isSpeculateHook(hook: ListedHook): boolean {
  return hook.server === hookServerName || hook.command?.endsWith(syncMarker) === true;
}

/** A user's Stop hook can continue a headless turn. */
export function mayProlongTurn({ hooks }: ResolvedConfig): boolean {
  return hooks.some((hook) => hook.eventName === 'stop' && !isSpeculateHook(hook));
}

/** Returns the reason if Codex would run none of Speculate's hooks. */
export function getHooksUnavailableReason({ config, hooks, requirements }: ResolvedConfig): string | undefined {
  if (requirements?.allowManagedHooksOnly) return 'only managed hooks are allowed';
  if ((config.features?.hooks ?? config.features?.codex_hooks) === false) return 'hooks are turned off';
  return hooks.some(isSpeculateHook) ? undefined : "this Codex version does not load Speculate's hooks";
}

/** Returns the `hooks.state` of one launch, which trusts the hooks in its flags and disables those that `on` saved. */
export function createLaunchTrust({ hooks }: ResolvedConfig): JsonObject {
  const states = hooks
    .filter(isSpeculateHook)
    .map(({ key, source, currentHash }) => [
      key,
      source === 'sessionFlags' ? { enabled: true, trusted_hash: currentHash } : { enabled: false },
    ]);
  return Object.fromEntries(states);
}

/** Tests the user's PreToolUse hooks against `toolNames`, even untrusted ones, which can become trusted at any time. */
export function hasMatchingUserHook({ hooks, layers }: ResolvedConfig, toolNames: readonly string[]): boolean {
  const listedHooks = hooks.filter((hook) => hook.enabled && hook.eventName === 'preToolUse' && !isSpeculateHook(hook));
  const profileHooks = layers.flatMap(
    ({ name, config }) => (name.type === 'profile' && config.hooks?.PreToolUse) || [],
  );
  return [...listedHooks, ...profileHooks].some(({ matcher }) => {
    try {
      return toolNames.some((name) => new RegExp(matcher ?? '').test(name));
    } catch {
      // An invalid pattern may be `*`, which matches every tool.
      return true;
    }
  });
}
