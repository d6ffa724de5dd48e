import { constants, setPriority } from 'node:os';
import type { Writable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { parentPort, workerData } from 'node:worker_threads';
import { connectToHost, type HostRpcConnection } from '../../host/ipc/session-socket.ts';
import type { StreamSignal } from '../../host/stream-signals.ts';
import { parseJson, toObject } from '../../util/json.ts';
import { createBodyDecoder, createEventDecoder, createFrameDecoder } from './decoders.ts';
import { ExchangeParser, type PartialCallParser } from './exchange-parser.ts';
import type { Direction, ObservedHeaders, TrafficEvent } from './traffic-mirror.ts';

export interface TrafficObserverOptions {
  parsePartialCalls: PartialCallParser;
  onSignal(signal: StreamSignal, headers: ObservedHeaders): void;
  /** Called if traffic cannot be decoded. */
  onError(error: unknown): void;
}

interface ObservedExchange {
  parser: ExchangeParser;
  decoders: Partial<Record<Direction, Writable>>;
  /** Response events wait for this promise, because decompression may finish the request after them. */
  requestParsed: Promise<unknown>;
}

/** Runs in the relay's worker thread and sends signals to the host. Unreadable traffic terminates the thread. */
export function runObserver(parsePartialCalls: PartialCallParser): void {
  // Only Linux has per-thread priorities. At low priority the observer does not compete with the relay for a CPU.
  if (process.platform === 'linux') setPriority(constants.priority.PRIORITY_LOW);
  const connections = new Map<string, Promise<HostRpcConnection | undefined>>();
  // Reconnects for each signal if necessary, because a host may start late or be replaced.
  const sendSignal = (signal: StreamSignal, sessionPath: string) => {
    const pendingConnection = Promise.resolve(connections.get(sessionPath)).then((connection) =>
      connection && !connection.rpc.$closed ? connection : connectToHost(sessionPath),
    );
    connections.set(sessionPath, pendingConnection);
    return pendingConnection.then((connection) => connection?.rpc.stream.asEvent(signal)).catch(() => {});
  };
  const observer = new TrafficObserver({
    parsePartialCalls,
    onSignal: (signal, { session = '' }) => void sendSignal(signal, workerData + session),
    async onError(error) {
      const sessionPaths = new Set([workerData, ...connections.keys()]);
      await Promise.all([...sessionPaths].map((sessionPath) => sendSignal({ type: 'lost' }, sessionPath)));
      throw error;
    },
  });
  parentPort?.on('message', (events: TrafficEvent[]) => {
    for (const event of events) observer.handleEvent(event);
  });
}

/** Decodes mirrored traffic into signals. Retains nothing of a closed exchange. */
export class TrafficObserver {
  readonly #options: TrafficObserverOptions;
  readonly #exchanges = new Map<number, ObservedExchange>();

  constructor(options: TrafficObserverOptions) {
    this.#options = options;
  }

  handleEvent(event: TrafficEvent): void {
    try {
      if (event.type === 'http' || event.type === 'websocket')
        this.#openExchange(event.exchangeId, event.type, event.headers);
      else this.#updateExchange(event);
    } catch (error) {
      this.#options.onError(error);
    }
  }

  #openExchange(id: number, type: 'http' | 'websocket', headers: ObservedHeaders): void {
    const parser = new ExchangeParser(headers, this.#options.parsePartialCalls, (signal) =>
      this.#options.onSignal(signal, headers),
    );
    const onRequest = (text: string) => parser.parseRequest(toObject(parseJson(text)));
    const requestDecoder = this.#attachErrorHandler(
      type === 'http' ? createBodyDecoder(headers, onRequest) : createFrameDecoder(headers, 'up', onRequest),
    );
    const exchange: ObservedExchange = {
      parser,
      decoders: { up: requestDecoder },
      requestParsed: type === 'http' ? waitUntilFinished(requestDecoder) : Promise.resolve(),
    };
    if (type === 'websocket')
      exchange.decoders.down = this.#attachErrorHandler(
        createFrameDecoder(headers, 'down', createEventHandler(exchange)),
      );
    this.#exchanges.set(id, exchange);
  }

  #updateExchange(event: TrafficEvent): void {
    const exchange = this.#exchanges.get(event.exchangeId);
    if (!exchange) return;
    const { decoders, parser } = exchange;
    switch (event.type) {
      case 'response':
        decoders.down = this.#attachErrorHandler(createEventDecoder(event.headers, createEventHandler(exchange)));
        return;
      case 'bytes':
        return void decoders[event.direction]?.write(event.bytes);
      case 'end':
        return void decoders[event.direction]?.end();
      case 'closed': {
        this.#exchanges.delete(event.exchangeId);
        // A truncated compressed body results from an interrupt, and is not an error.
        for (const decoder of Object.values(decoders)) if (!decoder.writableEnded) decoder.destroy();
        void Promise.all([exchange.requestParsed, ...Object.values(decoders).map(waitUntilFinished)]).then(() =>
          parser.close(),
        );
      }
    }
  }

  #attachErrorHandler(decoder: Writable): Writable {
    return decoder.on('error', (error) => error.name === 'AbortError' || this.#options.onError(error));
  }
}

function createEventHandler(exchange: ObservedExchange): (text: string) => void {
  return (text) => void exchange.requestParsed.then(() => exchange.parser.parseEvent(toObject(parseJson(text))));
}

function waitUntilFinished(decoder: Writable): Promise<void> {
  return finished(decoder).catch(() => {});
}
