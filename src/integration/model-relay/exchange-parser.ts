import type { PartialCall, StreamSignal } from '../../host/stream-signals.ts';
import { asString, extractText, type JsonObject, toArray, toObject } from '../../util/json.ts';
import type { ObservedHeaders } from './traffic-mirror.ts';

/** Commands and paths come first in the input, and every delta parses all of the input again. */
const maxInputLength = 16_384;

/** Returns the calls that the `input` streamed so far for `tool` determines. Each client supplies one. */
export type PartialCallParser = (tool: string, input: string) => PartialCall[];

interface StreamingCall {
  id: string;
  tool: string;
  input: string;
  /** The JSON of each partial call that has been reported. */
  reportedJson: string[];
}

/** Matches text that a client inserts into a user message. */
const injectedText = /^\s*(<[a-z_-]+[\s>]|# AGENTS\.md)/;

/** Parses the requests and stream events of one exchange into signals. Messages and Responses share no event name. */
export class ExchangeParser {
  readonly #headers: ObservedHeaders;
  readonly #parsePartialCalls: PartialCallParser;
  readonly #emit: (signal: StreamSignal) => void;
  /** Keyed by the index of the block in the response. */
  readonly #calls = new Map<unknown, StreamingCall>();
  #thread = '';
  #isResponding = false;

  constructor(headers: ObservedHeaders, parsePartialCalls: PartialCallParser, emit: (signal: StreamSignal) => void) {
    this.#headers = headers;
    this.#parsePartialCalls = parsePartialCalls;
    this.#emit = emit;
  }

  parseRequest(body: JsonObject): void {
    // Codex warms up its WebSocket with a request that generates nothing.
    if (body.generate === false) return;
    const metadata = toObject(body.client_metadata);
    this.#thread = asString(metadata.thread_id) ?? this.#headers.subagent ?? '';
    this.#calls.clear();
    // A request for a title or a summary is not part of the conversation, and has no tools.
    if (!hasTools(body)) return;
    this.#isResponding = true;
    this.#emit({ type: 'response-ended', thread: this.#thread });
    const text = this.#headers.subagent ? '' : findPrompt(body);
    if (text) this.#emit({ type: 'prompt', text });
  }

  parseEvent(event: JsonObject): void {
    const blockKey = event.index ?? event.output_index ?? event.item_id;
    switch (event.type) {
      case 'content_block_start':
      case 'response.output_item.added': {
        const item = toObject(event.content_block ?? event.item);
        const [id, tool] = [asString(item.call_id ?? item.id), asString(item.name)];
        const isMcp = asString(item.namespace)?.startsWith('mcp__');
        if (id && tool && !isMcp) this.#calls.set(blockKey ?? item.id, { id, tool, input: '', reportedJson: [] });
        return;
      }
      case 'content_block_delta':
        this.#appendInput(blockKey, asString(toObject(event.delta).partial_json));
        return;
      case 'response.function_call_arguments.delta':
      case 'response.custom_tool_call_input.delta':
        this.#appendInput(blockKey, asString(event.delta));
        return;
      case 'message_stop':
      case 'response.completed':
        this.#isResponding = false;
        return;
      case 'error':
      case 'response.failed':
      case 'response.incomplete':
        this.close();
    }
  }

  /** Reports an interrupted response, whose calls will never start. */
  close(): void {
    if (this.#isResponding) this.#emit({ type: 'response-ended', thread: this.#thread });
    this.#isResponding = false;
  }

  #appendInput(blockKey: unknown, delta = ''): void {
    const call = this.#calls.get(blockKey);
    if (!call || call.input.length >= maxInputLength) return;
    call.input += delta.slice(0, maxInputLength - call.input.length);
    for (const [index, partialCall] of this.#parsePartialCalls(call.tool, call.input).entries()) {
      const json = JSON.stringify(partialCall);
      if (call.reportedJson[index] === json) continue;
      call.reportedJson[index] = json;
      this.#emit({
        type: 'partial-call',
        thread: this.#thread,
        id: index ? `${call.id}/${index}` : call.id,
        call: partialCall,
      });
    }
  }
}

/** Over a WebSocket, a request that continues another does not repeat its tools. */
function hasTools({ tools, input, previous_response_id: previousId }: JsonObject): boolean {
  const isToolList = (item: unknown) => toObject(item).type === 'additional_tools';
  return toArray(tools).length > 0 || typeof previousId === 'string' || toArray(input).some(isToolList);
}

/** Returns the user's text if the request ends with a user message, and otherwise an empty string. */
function findPrompt({ messages, input }: JsonObject): string {
  const items = toArray(messages ?? input).map(toObject);
  const lastMessage = items.findLast(({ role }) => role !== 'system' && role !== 'developer');
  if (lastMessage?.role !== 'user') return '';
  const blocks = (
    typeof lastMessage.content === 'string' ? [{ text: lastMessage.content }] : toArray(lastMessage.content)
  ).map(toObject);
  if (blocks.some(({ type }) => type === 'tool_result')) return '';
  return extractText(blocks.filter(({ text }) => !injectedText.test(asString(text) ?? '')));
}
