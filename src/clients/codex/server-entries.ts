// Decides which of Codex's MCP servers can be wrapped, and creates the entries that start codex-verify.main.ts.

import type { JsonObject } from '../../engine/operation.ts';
import { getProgramPath } from '../../platform/package-files.ts';
import { verifyTimeoutMs } from '../../verify/tool.ts';
import type { ServerEntry } from './config.ts';
import { createHookServerEntry } from './hooks.ts';

export const verifyServerName = 'speculate';
export const sandboxServerName = 'speculate_sandbox';
export const sandboxToolName = 'describe';
export const restrictedServerReason = "an administrator may have restricted the server's command or URL";
/** Matches keys that bind an HTTP server's credentials to its URL, or that make another program produce its headers. */
export const authKeyPattern = /^(auth|scopes|oauth.*|.*_helper)$/;

/** Returns the reason if wrapping would change the server's behavior. */
export function getServerSkipReason(entry: ServerEntry): string | undefined {
  if ((entry.environment_id ?? 'local') !== 'local') return 'the server runs on a remote executor';
  if (entry.command) return undefined;
  if (!entry.url || !URL.canParse(entry.url)) return 'the server has neither a command nor a valid URL';
  return Object.keys(entry).some((key) => authKeyPattern.test(key))
    ? "Codex manages the server's credentials"
    : undefined;
}

/** Whether `entry` specifies the credentials, in which case Codex stores none under the server's URL. */
export function hasConfiguredToken(entry: ServerEntry): boolean {
  const headers = Object.keys({ ...entry.http_headers, ...entry.env_http_headers });
  return entry.bearer_token_env_var !== undefined || headers.some((name) => /^authorization$/i.test(name));
}

/** `args` are those of the hook server. */
export function createVerifyServerConfig(args: readonly string[]): JsonObject {
  const entry = {
    command: process.execPath,
    args: [getProgramPath('codex-verify'), ...args],
    enabled: true,
    // The first turn waits for the server, and the model need not search for its tool.
    required: true,
    omit_tools_from: ['deferred'],
    tool_timeout_sec: verifyTimeoutMs / 1000 + 60,
  };
  return { mcp_servers: { [verifyServerName]: entry } };
}

export function createSandboxServerConfig(): JsonObject {
  return {
    mcp_servers: { [sandboxServerName]: createHookServerEntry([process.execPath, getProgramPath('codex-verify')]) },
  };
}
