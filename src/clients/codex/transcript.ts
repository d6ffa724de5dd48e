import type { Json, JsonObject } from '../../engine/operation.ts';
import { type RecordedTool, Recording, type TranscriptReader } from '../../replay/history/recording.ts';
import { type AgentProfile, untimedDefaults } from '../../replay/trace-format.ts';
import { asNumber, asString, extractText, parseJson, parseTimestamp, toObject } from '../../util/json.ts';
import { parseItemCall, parseModelCall, type ToolCall } from './tools.ts';

/** Matches the types of rows that contain no call. */
const ignoredRowType = /^(compacted|world_state|inter_agent_\w+|token_usage\w*)$/;
/** The first versions wrote the model's items as top-level rows, without timestamps. */
const bareItemType = /^(message|reasoning|\w+_call(_output)?)$/;

/**
 * Reads one Codex rollout. Every version writes pairs of a call and its output. New versions also write a completed item
 * for each call, which replaces the pair: the item has more exact times, and is the only record of a scripted call.
 */
export class CodexTranscriptReader implements TranscriptReader {
  readonly profile: AgentProfile = {
    name: 'codex',
    queuesCalls: false,
    getEffect: (toolCall) => (toolCall === 'spawn_agent' ? 'subagent' : undefined),
  };
  readonly #recording = new Recording(this.profile.name);
  /** The id of the originating call, by the session id of a yielded command and by the call id of a poll. */
  readonly #yieldedCalls = new Map<string, string>();
  readonly #polls = new Map<string, string | undefined>();
  #cwd = '/';
  #now = 0;
  #turn = 0;
  #lastPromptTurn = -1;

  listRecordings(): Recording[] {
    return [this.#recording];
  }

  parseRow(row: JsonObject): boolean {
    const payload = toObject(row.payload);
    const type = asString(row.type) ?? '';
    const timestamp = parseTimestamp(row.timestamp);
    this.#now = timestamp ?? this.#now;
    if (type === 'response_item') this.#parseResponseItem(payload, true);
    else if (type === 'event_msg') this.#parseEvent(payload);
    else if (type === 'session_meta' || type === 'turn_context') this.#parseContext(payload);
    else if (bareItemType.test(type)) this.#parseResponseItem(row, timestamp !== undefined);
    else if (!type && timestamp !== undefined && row.id) this.#parseContext(row);
    else return ignoredRowType.test(type) || row.record_type === 'state';
    return true;
  }

  /** A forked thread has its parent's header after the thread's header. */
  #parseContext({ id, cwd }: JsonObject): void {
    this.#recording.id ||= asString(id) ?? '';
    this.#recording.cwd ??= asString(cwd);
    this.#cwd = asString(cwd) ?? this.#cwd;
  }

  #parseEvent(event: JsonObject): void {
    const item = toObject(event.item);
    if (event.type === 'user_message') this.#recordPrompt(extractText(event.message));
    if (event.type === 'task_complete') this.#turn++;
    if (event.type !== 'item_completed') return;
    if (item.type === 'UserMessage') this.#recordPrompt(extractText(item.content));
    const toolCall = parseItemCall(item, this.#cwd);
    if (!toolCall || typeof item.id !== 'string') return;
    const pairedCall = this.#recording.findCall(item.id);
    const endedAt = asNumber(event.completed_at_ms) ?? this.#now;
    const { secs, nanos } = toObject(item.duration);
    const startedAt =
      asNumber(event.started_at_ms) ?? endedAt - (asNumber(secs) ?? 0) * 1e3 - (asNumber(nanos) ?? 0) / 1e6;
    const call = this.#recording.startCall(
      item.id,
      startedAt,
      pairedCall?.turn ?? this.#turn,
      toRecordedTool(toolCall),
    );
    const failed = item.status === 'failed' || Boolean(item.exit_code);
    if (item.status === 'declined') this.#recording.removeCall(call);
    else
      this.#recording.finishCall(
        call,
        endedAt - startedAt,
        failed,
        extractText(item.aggregated_output ?? toObject(item.result).content),
      );
  }

  /** Some versions write one prompt in two rows. */
  #recordPrompt(text: string): void {
    if (this.#lastPromptTurn !== this.#turn) this.#recording.addPrompt(this.#now, text);
    this.#lastPromptTurn = this.#turn;
  }

  #parseResponseItem(item: JsonObject, hasTimestamp: boolean): void {
    const type = asString(item.type) ?? '';
    const id = asString(item.call_id) ?? '';
    if (type.endsWith('_call_output')) {
      this.#parseOutput(id, item, hasTimestamp);
    } else if (type.endsWith('_call') && id) {
      if (!hasTimestamp) this.#now += untimedDefaults.thinkMs;
      const toolCall = parseModelCall(item, this.#cwd);
      if (toolCall) this.#recording.startCall(id, this.#now, this.#turn, toRecordedTool(toolCall));
      if (item.name === 'write_stdin') {
        const session = asNumber(toObject(parseJson(asString(item.arguments))).session_id);
        this.#polls.set(id, this.#yieldedCalls.get(String(session)));
      }
    } else if (item.role === 'user' && !hasTimestamp) {
      const text = extractText(item.content);
      const cwd = text.match(/^<environment_context>.*?(?:<cwd>|Current working directory: )([^<\n]+)/s)?.[1];
      if (cwd) this.#parseContext({ cwd });
      else if (!text.startsWith('<')) this.#recordPrompt(text);
    }
  }

  #parseOutput(id: string, item: JsonObject, hasTimestamp: boolean): void {
    this.#turn++;
    const polledCallId = this.#polls.get(id);
    this.#polls.delete(id);
    const call = this.#recording.findCall(polledCallId ?? id);
    if (!call || call.ms !== null) return;
    const { text, failed, isDenied, durationMs, sessionId } = parseCallOutput(item.output);
    if (!hasTimestamp) this.#now += durationMs ?? 0;
    if (sessionId) {
      this.#yieldedCalls.set(sessionId, call.id);
    } else if (isDenied) {
      this.#recording.removeCall(call);
    } else {
      // The reported duration excludes the wait for approval. A poll reports only the poll's duration.
      if (!polledCallId && durationMs !== undefined) call.at = Math.max(call.at, this.#now - durationMs);
      this.#recording.finishCall(call, this.#now - call.at, failed, text);
    }
  }
}

function toRecordedTool(call: ToolCall): RecordedTool {
  if (call.kind === 'shell')
    return { kind: 'shell', tool: 'exec_command', args: { command: call.line, cwd: call.cwd } };
  if (call.kind === 'edit') return { kind: 'edit', tool: 'apply_patch', args: { paths: call.paths } };
  return call.kind === 'mcp' ? call : { ...call, args: {} };
}

/** Old versions write a call's output as JSON with `metadata`, and new ones as text after a few header lines. */
function parseCallOutput(output: Json | undefined) {
  const fullText = extractText(toObject(output).content ?? output);
  const envelope = toObject(fullText.startsWith('{"output"') ? parseJson(fullText) : undefined);
  const metadata = toObject(envelope.metadata);
  const header =
    fullText.slice(0, 400).match(/^(?:(?:Chunk|Exit|Wall|Process|Original|Total) .*\n)+(?:Output:\n?)?/)?.[0] ?? '';
  const exitCode =
    asNumber(metadata.exit_code) ?? Number(header.match(/(?:Exit code:|exited with code) (-?\d+)/)?.[1] ?? 0);
  const seconds = asNumber(metadata.duration_seconds) ?? Number(header.match(/Wall time: ([\d.]+)/)?.[1]);
  return {
    text: asString(envelope.output) ?? fullText.slice(header.length),
    failed: exitCode !== 0,
    isDenied: /^(exec_command failed|(exec command|patch) rejected|aborted)/.test(fullText),
    durationMs: asNumber(seconds * 1000),
    // Set if the command yielded and is still running.
    sessionId: header.match(/running with session ID (\d+)/)?.[1],
  };
}
