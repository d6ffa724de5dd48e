import type { JsonObject } from '../../engine/operation.ts';
import { isTooDeep } from '../../util/json.ts';
import type { AgentProfile, TraceCall, TracePrompt } from '../trace-format.ts';

/** Prediction uses the start of a prompt or MCP result, and the end of a check's output, which lists the failures. */
const maxTextLengths = { prompt: 8000, mcp: 65_536, shell: 2000 };
/** A session of more characters than this is replayed in parts. */
const maxRecordingSize = 8 * 2 ** 20;
const eventOverhead = 400;

/** A call with wall-clock times. `ms` is null unless the agent waited for the result. */
export type RecordedCall = TraceCall & { at: number; id: string; readOnly?: boolean };
export type RecordedEvent = RecordedCall | (TracePrompt & { at: number });
export type RecordedTool = Pick<RecordedCall, 'kind' | 'tool' | 'server' | 'args' | 'readOnly'>;

/** Parses the transcript rows of one client. */
export interface TranscriptReader {
  readonly profile: AgentProfile;
  /** Returns whether `row` has this client's format. */
  parseRow(row: JsonObject): boolean;
  listRecordings(): Iterable<Recording>;
}

/** The part of a client's definition that locates and parses its recorded sessions. */
export interface TranscriptFormat {
  /** The name of one such file, for messages. */
  transcriptName: string;
  listHistoryDirectories(): string[];
  createTranscriptReader(): Promise<TranscriptReader>;
}

/** The events of one agent or subagent, with only the text that prediction uses. */
export class Recording {
  readonly agent: string;
  id = '';
  cwd: string | undefined;
  #events = new Map<string | number, RecordedEvent>();
  #size = 0;
  #promptCount = 0;

  constructor(agent: string) {
    this.agent = agent;
  }

  get isFull(): boolean {
    return this.#size > maxRecordingSize;
  }

  addPrompt(at: number, text: string): void {
    this.#events.set(this.#promptCount++, {
      type: 'prompt',
      at,
      text: this.#copyText(text.slice(0, maxTextLengths.prompt)),
    });
    this.#size += eventOverhead;
  }

  /** Replaces an existing call with the same `id`. */
  startCall(id: string, at: number, turn: string | number | undefined, tool: RecordedTool): RecordedCall {
    const args = isTooDeep(tool.args) ? {} : tool.args;
    const call: RecordedCall = { type: 'call', id, at, ms: null, turn, ...tool, args };
    this.#events.set(id, call);
    this.#size += eventOverhead + JSON.stringify(args).length;
    return call;
  }

  findCall(id: string | undefined): RecordedCall | undefined {
    const event = this.#events.get(id ?? '');
    return event?.type === 'call' ? event : undefined;
  }

  finishCall(call: RecordedCall, ms: number, error: boolean, output: string): void {
    call.ms = Math.max(0, ms);
    call.error = error;
    if (call.kind === 'mcp') call.result = this.#copyText(output.slice(0, maxTextLengths.mcp));
    if (call.kind === 'shell') call.result = this.#copyText(output.slice(-maxTextLengths.shell));
  }

  /** Removes a denied call, which had no effect. */
  removeCall(call: RecordedCall): void {
    this.#events.delete(call.id);
  }

  /** Removes and returns the events in time order. With `keepOpen`, recent calls without a result remain. */
  takeEvents(keepOpen: boolean): RecordedEvent[] {
    const entries = [...this.#events];
    const isOpen = ([, event]: [unknown, RecordedEvent]) => keepOpen && event.type === 'call' && event.ms === null;
    this.#events = new Map(entries.slice(-16).filter(isOpen));
    this.#size = 0;
    return entries.flatMap(([key, event]) => (this.#events.has(key) ? [] : [event])).sort((a, b) => a.at - b.at);
  }

  /** Copies `slice`, because a sliced string retains its whole source in memory. */
  #copyText(slice: string): string {
    this.#size += slice.length;
    return Buffer.from(slice).toString();
  }
}
