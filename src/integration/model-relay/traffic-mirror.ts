import type { ClientRequest, IncomingMessage, ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';

/** `up` is from the client to the model. */
export type Direction = 'up' | 'down';

/** The headers that the observer needs. Contains no credentials. */
export interface ObservedHeaders {
  encoding?: string;
  /** The negotiated WebSocket extensions. */
  extensions?: string;
  /** Claude Code's id for the conversation. */
  session?: string;
  subagent?: string;
}

/** An event of one HTTP exchange or one WebSocket, for the observer. */
export type TrafficEvent = { exchangeId: number } & (
  | { type: 'http' | 'websocket' | 'response'; headers: ObservedHeaders }
  | { type: 'bytes'; direction: Direction; bytes: Uint8Array }
  | { type: 'end'; direction: Direction }
  | { type: 'closed' }
);

const modelPath = /\/(messages|responses)(\?|$)/;
/** Long enough to forward a whole request before its copy is delivered. */
const batchDelayMs = 4;

/** Copies forwarded model traffic to the observer. */
export class TrafficMirror {
  readonly #deliverEvents: (events: TrafficEvent[]) => void;
  #queue: TrafficEvent[] = [];
  #exchangeCount = 0;

  constructor(deliverEvents: (events: TrafficEvent[]) => void) {
    this.#deliverEvents = deliverEvents;
  }

  mirrorExchange(request: IncomingMessage, upstreamRequest: ClientRequest, response: ServerResponse): void {
    if (request.method !== 'POST' || !modelPath.test(request.url ?? '')) return;
    const exchangeId = ++this.#exchangeCount;
    this.#enqueueEvent({ exchangeId, type: 'http', headers: getObservedHeaders(request) });
    this.#mirrorStream(exchangeId, 'up', request);
    upstreamRequest.on('response', (upstreamResponse) => {
      // The ChatGPT backend streams without a content type.
      if (upstreamResponse.statusCode !== 200 || /json/i.test(upstreamResponse.headers['content-type'] ?? '')) return;
      this.#enqueueEvent({ exchangeId, type: 'response', headers: getObservedHeaders(upstreamResponse) });
      this.#mirrorStream(exchangeId, 'down', upstreamResponse);
    });
    response.on('close', () => this.#enqueueEvent({ exchangeId, type: 'closed' }));
  }

  mirrorWebSocket(
    request: IncomingMessage,
    upstreamResponse: IncomingMessage,
    clientSocket: Readable,
    upstreamSocket: Readable,
  ): void {
    if (!modelPath.test(request.url ?? '')) return;
    const exchangeId = ++this.#exchangeCount;
    const extensions = upstreamResponse.headers['sec-websocket-extensions'];
    this.#enqueueEvent({ exchangeId, type: 'websocket', headers: { ...getObservedHeaders(request), extensions } });
    this.#mirrorStream(exchangeId, 'up', clientSocket);
    this.#mirrorStream(exchangeId, 'down', upstreamSocket);
    clientSocket.on('close', () => this.#enqueueEvent({ exchangeId, type: 'closed' }));
  }

  #mirrorStream(exchangeId: number, direction: Direction, stream: Readable): void {
    stream.on('data', (bytes: Buffer) => this.#enqueueEvent({ exchangeId, type: 'bytes', direction, bytes }));
    stream.on('end', () => this.#enqueueEvent({ exchangeId, type: 'end', direction }));
  }

  #enqueueEvent(event: TrafficEvent): void {
    if (this.#queue.push(event) === 1) setTimeout(() => this.#deliverEvents(this.#queue.splice(0)), batchDelayMs);
  }
}

function getObservedHeaders({ headers }: IncomingMessage): ObservedHeaders {
  const findHeader = (...names: string[]) => names.flatMap((name) => headers[name] ?? [])[0];
  return {
    encoding: findHeader('content-encoding'),
    session: findHeader('x-claude-code-session-id')?.match(/^[\w-]{1,100}$/)?.[0],
    subagent: findHeader('x-claude-code-agent-id', 'x-openai-subagent'),
  };
}
