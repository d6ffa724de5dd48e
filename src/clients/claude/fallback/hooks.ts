// The settings hooks that replace the mod. Each runs `claude-hook`, which forwards its input to the host.
import type { JsonObject } from '../../../engine/operation.ts';
import type { Settings } from '../../../engine/settings.ts';
import { getSessionsDirectory } from '../../../host/ipc/session-address.ts';
import { getLauncherPath } from '../../../integration/launch/wrapping.ts';
import { quoteWord } from '../../../util/text.ts';
import { normalizeName } from '../settings.ts';
import { createToolPattern } from '../tools.ts';

export type HookCall = {
  hook_event_name: string;
  cwd: string;
  permission_mode?: string;
  prompt?: string;
  tool_name?: string;
  tool_input?: JsonObject;
  tool_use_id?: string;
};

const timeoutSeconds = 10;
const mutatingToolPattern = createToolPattern('shell', 'opaque', 'edit');

/** Returns hook groups by event. A wrapper reports its server's calls, so no `PreToolUse` hook delays those. */
export function createHookGroups(
  wrappedServers: readonly string[],
  command: string,
  wrappedCommand = command,
): JsonObject {
  const hook = { type: 'command', command, timeout: timeoutSeconds };
  const wrappedPattern = `(${wrappedServers.map(normalizeName).join('|')})__`;
  const unwrappedGroup = { matcher: `^(${mutatingToolPattern}|mcp__(?!${wrappedPattern}).*)$`, hooks: [hook] };
  const createWrappedGroup = (hookOptions: JsonObject) => ({
    matcher: `^mcp__${wrappedPattern}`,
    hooks: [{ ...hook, command: wrappedCommand, ...hookOptions }],
  });
  return {
    UserPromptSubmit: [{ hooks: [hook] }],
    PreToolUse: [unwrappedGroup],
    PermissionRequest: [createWrappedGroup({})],
    PostToolUse: [unwrappedGroup, createWrappedGroup({ async: true })],
    PostToolUseFailure: [unwrappedGroup],
    Stop: [{ hooks: [hook] }],
  };
}

/**
 * The session name after `on`, for expansion by a child shell of the client. Hooks and wrappers share the client's pid,
 * because `/clear` changes the session id while the servers keep running.
 */
export const installedSessionName = 'claude-process-$PPID';

/** A call to a wrapped server starts the host. Before that call, or if the mod has loaded, no hook starts Node. */
export function createInstalledHookGroups(
  settings: Settings,
  dir: string,
  wrappedServers: readonly string[],
): JsonObject {
  const sessionsDir = quoteWord(getSessionsDirectory(settings));
  const sessionPath = `${sessionsDir}/${installedSessionName}`;
  const hookCommand = `/bin/sh ${quoteWord(getLauncherPath(dir))} claude-hook ${sessionPath}`;
  const discardOutput = '>/dev/null 2>&1 || true';
  const modSessionPath = `${sessionsDir}/"claude-\${CLAUDE_CODE_SESSION_ID-}"`;
  return createHookGroups(
    wrappedServers,
    `[ -e ${sessionPath} ] && ${hookCommand} ${discardOutput}`,
    `{ [ -e ${sessionPath} ] || ! [ -e ${modSessionPath} ]; } && ${hookCommand} "$PPID" ${discardOutput}`,
  );
}
