import { stringify } from 'safe-stable-stringify';
import type { Json, JsonObject } from '../util/json.ts';

export type { Json, JsonObject };

export const checkClasses = ['test', 'lint', 'typecheck', 'build'] as const;
export type CheckClass = (typeof checkClasses)[number];

/** One simple command that tests, lints, type-checks or builds. */
export interface Check {
  kind: 'check';
  class: CheckClass;
  argv: readonly string[];
  /** Inline `NAME=value` words, applied over the shell's environment. The values never reach the disk. */
  env: Readonly<Record<string, string>>;
  cwd: string;
  /** Whether stdout and stderr share one descriptor. Two captured streams cannot be interleaved again. */
  streams: 'merged' | 'split';
  /** Where stdout goes: to the client's capture, or into a pipe or a file that the line names. */
  sink: 'client' | 'pipe' | 'file';
  /** The command as written in the agent's line, without `cd`, redirects or filters. May contain inline values. */
  text: string;
}

/** One call of an MCP tool. */
export interface McpRead {
  kind: 'read';
  server: string;
  tool: string;
  args: JsonObject;
}

/** What a job runs. */
export type Operation = Check | McpRead;

export type CacheKey = string & { readonly brand: 'CacheKey' };

const cachedKeys = new WeakMap<Operation, CacheKey>();

/**
 * Operations with equal keys share a result. The shell's full environment and the kind of sink are compared
 * at lookup time, because they are available only in the calling shell.
 */
export function getCacheKey(operation: Operation): CacheKey {
  let key = cachedKeys.get(operation);
  if (key === undefined) {
    const parts =
      operation.kind === 'check'
        ? [operation.argv, operation.cwd, operation.env, operation.streams]
        : [operation.server, operation.tool, operation.args];
    key = stringify([operation.kind, ...parts]) as CacheKey;
    cachedKeys.set(operation, key);
  }
  return key;
}

/** A check within the agent's line. */
export interface LineCheck {
  check: Check;
  /** False if the intercepting shell function would be observable or bypassed. */
  isInterceptable: boolean;
  /** A later `head` closes the pipe at this many lines, so only a shorter output is the same as a real run's. */
  maxLines?: number;
  /** An earlier command in the line changes files, so a job that started before the line is stale. */
  followsFileChange: boolean;
}

export interface ShellCall {
  kind: 'shell';
  line: string;
  cwd: string;
  checks: readonly LineCheck[];
  /**
   * `none`: known to be read-only. `files`: known to change files (an edit, an install, a formatter, a checkout).
   * `unknown`: anything else, checks and `git push` included.
   */
  effect: 'none' | 'unknown' | 'files';
  /** The number of checks before the first non-check command with a possible effect. Unset if there is none. */
  leadingCheckCount?: number;
  /** The absolute paths that the line changes, if the line names all of them. */
  paths?: readonly string[];
  /** The client returns from the call while the command is still running. */
  background?: boolean;
}

export interface McpCall {
  kind: 'mcp';
  server: string;
  tool: string;
  args: JsonObject;
  readOnly: boolean;
}

/** A tool call of the agent, independent of the client. Paths are absolute. */
export type Call =
  | ShellCall
  | McpCall
  | { kind: 'edit'; paths: readonly string[] }
  | { kind: 'look'; paths: readonly string[] }
  | { kind: 'subagent'; readOnly: boolean }
  | { kind: 'other' };

export function toMcpRead({ server, tool, args }: McpCall): McpRead {
  return { kind: 'read', server, tool, args };
}

/** Returns the operations in `call` that a job could serve. */
export function listOperations(call: Call): Operation[] {
  if (call.kind === 'shell') return call.checks.map(({ check }) => check);
  return call.kind === 'mcp' && call.readOnly ? [toMcpRead(call)] : [];
}
