import type { JsonObject } from '../../engine/operation.ts';
import {
  type RecordedCall,
  type RecordedTool,
  Recording,
  type TranscriptReader,
} from '../../replay/history/recording.ts';
import type { AgentProfile } from '../../replay/trace-format.ts';
import { asNumber, asString, extractText, parseTimestamp, toArray, toObject } from '../../util/json.ts';
import { getInputPath, getToolKind, isReadOnlySubagent } from './tools.ts';

/** Matches the types of rows that describe no call. */
const metadataRowPattern =
  /^(summary|system|attachment|tag|mode|permission-mode|last-prompt|pr-link|queue-operation|content-replacement|call-started|tools-used|(api|agent|file-history|worktree|attribution)-.*|.*-(title|state|latch))$/;
const denialPattern =
  /^(The user doesn't want to|Permission (to use|for this)|Claude requested permissions|\[Request interrupted)/;
/** Matches user messages that are not prompts for the model. */
const nonPromptPattern = /^(<local-command-|<bash-(input|stdout)|\[Request interrupted)/;
/** The Bash tool stops or backgrounds a command after this timeout. */
const defaultTimeoutMs = 120_000;

const profile: AgentProfile = {
  name: 'claude-code',
  queuesCalls: true,
  getEffect(tool, args) {
    const kind = getToolKind(tool);
    if (kind === 'opaque') return 'unknown';
    if (kind !== 'subagent') return undefined;
    return isReadOnlySubagent(args) ? 'read-only-subagent' : 'subagent';
  },
};

interface TranscriptThread {
  recording: Recording;
  /** The end time of the last shell or edit call, until which the next such call was queued. */
  queueEndsAt: number;
}

/** Parses Claude Code's transcripts. A subagent has a separate file, or in old versions rows in its parent's file. */
export class ClaudeTranscriptReader implements TranscriptReader {
  readonly profile = profile;
  readonly #threads = new Map<string, TranscriptThread>();

  listRecordings(): Recording[] {
    return [...this.#threads.values()].map(({ recording }) => recording);
  }

  parseRow(row: JsonObject): boolean {
    const { type } = row;
    if (type !== 'user' && type !== 'assistant' && type !== 'progress')
      return metadataRowPattern.test(asString(type) ?? '');
    const timestamp = parseTimestamp(row.timestamp);
    if (timestamp === undefined) return false;
    const thread = this.#getThread(row);
    if (type === 'progress') recordProgress(thread.recording, row, timestamp);
    else if (type === 'assistant') recordCalls(thread.recording, row, timestamp);
    else recordUserRow(thread, row, timestamp);
    return true;
  }

  #getThread(row: JsonObject): TranscriptThread {
    const subagentSuffix = row.isSidechain === true ? `/${asString(row.agentId) ?? 'subagent'}` : '';
    let thread = this.#threads.get(subagentSuffix);
    if (!thread) {
      thread = { recording: new Recording(profile.name), queueEndsAt: 0 };
      this.#threads.set(subagentSuffix, thread);
    }
    // A resumed session starts with a copy of its history, under the old id.
    if (typeof row.sessionId === 'string') thread.recording.id = row.sessionId + subagentSuffix;
    thread.recording.cwd ??= asString(row.cwd);
    return thread;
  }
}

function recordCalls(recording: Recording, row: JsonObject, timestamp: number): void {
  const message = toObject(row.message);
  for (const { type, id, name, input } of toArray(message.content).map(toObject)) {
    if (type !== 'tool_use' || typeof id !== 'string' || typeof name !== 'string') continue;
    recording.startCall(
      id,
      timestamp,
      asString(message.id),
      toRecordedTool(name, toObject(input), asString(row.cwd) ?? null),
    );
  }
}

function toRecordedTool(tool: string, input: JsonObject, cwd: string | null): RecordedTool {
  const [, server, name] = tool.match(/^mcp__(.+?)__(.+)$/) ?? [];
  if (server && name) return { kind: 'mcp', server, tool: name, args: input };
  const path = getInputPath(input);
  const kind = getToolKind(tool);
  switch (kind) {
    case 'shell': {
      const { command = '', timeout = null, run_in_background: background = false } = input;
      return { kind, tool, args: { command, cwd, timeout, background } };
    }
    case 'edit':
      return { kind, tool, args: { paths: path ? [path] : [] } };
    case 'read':
      return { kind, tool, args: { file_path: path ?? null } };
    case 'search':
    case 'web':
      return { kind, tool, args: {} };
    default:
      return { kind: 'other', tool, args: { subagent_type: asString(input.subagent_type) ?? null } };
  }
}

/** Progress rows give a command's actual start time, which follows the call's time if a dialog intervened. */
function recordProgress(recording: Recording, row: JsonObject, timestamp: number): void {
  const elapsedSeconds = asNumber(toObject(row.data).elapsedTimeSeconds);
  const call = recording.findCall(asString(row.parentToolUseID));
  if (call?.kind === 'shell' && elapsedSeconds !== undefined)
    call.at = Math.max(call.at, timestamp - (elapsedSeconds + 1) * 1000);
}

function recordUserRow(thread: TranscriptThread, row: JsonObject, timestamp: number): void {
  const { recording } = thread;
  const { content } = toObject(row.message);
  const results = toArray(content)
    .map(toObject)
    .filter(({ type }) => type === 'tool_result');
  if (results.length === 0 && !row.isMeta && !row.isCompactSummary && !nonPromptPattern.test(extractText(content))) {
    recording.addPrompt(timestamp, extractText(content));
  }
  for (const result of results) {
    const call = recording.findCall(asString(result.tool_use_id));
    if (!call) continue;
    const output = extractText(result.content);
    const failed = result.is_error === true;
    if (row.toolDenialKind || (failed && denialPattern.test(output))) recording.removeCall(call);
    else if (!call.args.background && !toObject(row.toolUseResult).backgroundTaskId) {
      recording.finishCall(call, measureCall(thread, call, timestamp), failed, output);
    }
  }
}

/** Returns the run time of `call`, excluding queueing. Time beyond the call's timeout was spent in a dialog. */
function measureCall(thread: TranscriptThread, call: RecordedCall, endedAt: number): number {
  if (call.kind !== 'shell' && call.kind !== 'edit') return endedAt - call.at;
  const durationMs = endedAt - Math.max(call.at, thread.queueEndsAt);
  const timeoutMs = asNumber(call.args.timeout) ?? defaultTimeoutMs;
  thread.queueEndsAt = endedAt;
  if (durationMs > timeoutMs) call.at = endedAt - timeoutMs;
  return Math.min(durationMs, timeoutMs);
}
