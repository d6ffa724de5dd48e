import type { CallId, ToolInfo } from '../../engine/events.ts';
import type { JobId } from '../../engine/job.ts';
import type { CheckClass, JsonObject } from '../../engine/operation.ts';
import type { VerifyResponse, VerifyResult } from '../../verify/tool.ts';

export const pluginName = 'speculate';
/** The id of the installed plugin. Its marketplace has the same name as the plugin. */
export const pluginId = `${pluginName}@${pluginName}`;
/** Holds a JSON array of extra arguments for the sidecar of the installed plugin. */
export const sidecarArgsVariable = 'SPECULATE_SIDECAR_ARGS';

/** Embedded in each copy of the mod, which cannot read the config file. */
export interface ModOptions {
  /** The command that starts the sidecar. */
  sidecar: readonly string[];
  statsTool: boolean;
  verifyTool?: boolean;
  /** Whether prompts and the model's stream are forwarded. */
  observes: boolean;
}

/** A tool call, with Claude Code's tool name and input. */
export interface ToolUse {
  id: CallId;
  tool: string;
  /** For a built-in tool, only the `classifyingFields`. */
  input: JsonObject;
  cwd: string;
  readOnly?: boolean;
  /** `input` may be incomplete, so no job can serve the call. */
  partial?: boolean;
  turn?: string;
  approvedByClassifier?: boolean;
}

export interface ToolCallResult {
  failed: boolean;
  text: string;
  /** The task id, if the command continues in the background. */
  backgroundTask?: string;
  /** The duration of a prefetch at its server. */
  callMs?: number;
}

export interface ListedServer {
  name: string;
  transport: string;
  origin?: string;
  /** Each tool under its full name, such as `mcp__github__get_issue`. */
  tools: ToolInfo[];
}

export interface ClientDecision {
  decision: 'allow' | 'ask' | 'deny';
  /** Whether a rule, hook or policy decided, rather than the default of the permission mode. */
  explicit: boolean;
  /** The settings that declare hooks. */
  settings: { hooks?: Record<string, { matcher?: string }[]>; enabledPlugins?: Record<string, unknown> };
}

/** The mod's requests to the sidecar. Names are frozen, because an installed mod may predate the sidecar. */
export interface SidecarCalls {
  /** `sessionId` changes with `/clear` and `/resume`. */
  turnStarted(sessionId: string): void;
  prompted(text: string): void;
  modeSeen(permissionMode: string): void;
  serverListed(server: ListedServer): void;
  streaming(toolUse: ToolUse): void;
  /** Resolves when the call may run, to the id of the serving job, if any. */
  started(toolUse: ToolUse): Promise<JobId | undefined>;
  /** `addedMs` is the delay that the mod added to the call, excluding a join. */
  finished(id: CallId, result: ToolCallResult, addedMs: number): void;
  refused(toolUse: ToolUse): void;
  turnEnded(): void;
  stats(): Promise<object>;
  /** Returns the shell line of the project's verifier, or an error response. */
  verifier(kind: CheckClass, cwd: string): string | VerifyResponse;
  /** Returns the response of `prefetch_verify`, after the Bash call `id` has run `line`. */
  verified(
    id: CallId,
    line: string,
    result: Pick<VerifyResult, 'exitCode' | 'output'>,
    waitedMs: number,
  ): VerifyResponse;
  ping(): void;
  close(): Promise<void>;
}

/** The sidecar's requests to the mod. Names are frozen, like those of `SidecarCalls`. */
export interface ModCalls {
  check(tool: string, input: JsonObject): Promise<ClientDecision>;
  /** Calls an MCP tool and retains its result. */
  fetch(job: JobId, tool: string, args: JsonObject): Promise<ToolCallResult | 'interactive' | 'refused'>;
  drop(job: JobId): void;
  /** Cancels the prefetches that may have caused an elicitation by `server`. True suppresses the elicitation. */
  suppressElicitation(server: string): Promise<boolean>;
  getVersion(): Promise<string>;
  isSandboxed(): Promise<boolean>;
  /** Runs `argv` in the client's sandbox until exit or `kill`. */
  launch(id: number, argv: readonly string[]): Promise<void>;
  kill(id: number): void;
  runShell(line: string): Promise<void>;
  tell(text: string): void;
}

/** Claude Code's events merge a call's arguments with these keys, so an argument of the same name is lost. */
const envelopeKeys = ['tool', 'tool_use_id', 'agentId', 'consent', 'requestMeta'];

export function isEnvelopeKey(key: string): boolean {
  return envelopeKeys.includes(key);
}
