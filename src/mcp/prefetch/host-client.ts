import type { AgentEvent, CallId, ServerInfo, ToolInfo } from '../../engine/events.ts';
import type { JobId } from '../../engine/job.ts';
import type { McpRead } from '../../engine/operation.ts';
import type { Settings } from '../../engine/settings.ts';
import { limitHeapGrowth } from '../../platform/small-heap.ts';
import { withTimeout } from '../../util/async.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { findSessionInEnvironment, findSessionInRequest, type McpClientDescriptor } from '../client-descriptor.ts';
import type { Message } from '../jsonrpc/message.ts';
import type { ServerTarget } from '../transport/upstream.ts';
import type { HostConnection, ReadSource } from './host-connection.ts';

/** Applies to `tools/list`, the stats tool and shutdown. No other request waits for the host to connect. */
const hostTimeoutMs = 3000;
const maxQueuedEvents = 10_000;
/** Within this delay a fast server's response reaches the client, so neither waits for the host's processing. */
export const batchDelayMs = 2;

export interface PrefetchOptions {
  serverName: string;
  settings: Settings;
  cwd: string;
  /** By default the session is taken from the environment, or from the client's requests. */
  session?: string;
  clients: readonly McpClientDescriptor[];
  loadHostConnector(): Promise<HostConnector>;
}

/** Implemented by host/ipc/connect.ts, which this directory may not import. */
export interface HostConnector {
  createServerRegistration(options: PrefetchOptions, target: ServerTarget): ServerRegistration;
  connectToSessionHost(options: PrefetchOptions, source: ReadSource, session: string): Promise<HostBinding | undefined>;
  startEmbeddedHost(options: PrefetchOptions, source: ReadSource): Promise<HostBinding>;
}

export interface ServerRegistration {
  server: Omit<ServerInfo, 'tools'>;
  /** Whether calls of `tool` are reads under the user's settings. */
  isRead(tool: ToolInfo): boolean;
}

/** `connection` is unset while a required host is unavailable, and `session` unless the host is another process. */
export interface HostBinding {
  connection?: HostConnection;
  session?: string;
  isClosed?(): boolean;
}

/** Events are created lazily, when the queue is flushed, so that their cost does not delay the real call. */
type EventFactory = (registration: ServerRegistration) => AgentEvent;

/**
 * A wrapper's connection to its session's host. Sends events in order, after the messages have been relayed. Uses an
 * embedded host while the session has none, and changes hosts only between calls.
 */
export class HostClient {
  readonly #options: PrefetchOptions;
  readonly #target: ServerTarget;
  readonly #source: ReadSource;
  readonly #explicitSession: string | undefined;
  readonly #openCallIds = new Set<CallId>();
  readonly #batchTimer = setTimeout(() => this.#flushEvents(), batchDelayMs).unref();
  #session: string | undefined;
  #pendingConnection: Promise<unknown> | undefined;
  #binding: Promise<HostBinding> = Promise.resolve({});
  #queue: EventFactory[] = [];
  #pauseCount = 0;
  #scheduledFlush: NodeJS.Immediate | undefined;
  /** Sent again to each new host. */
  #latestServerEvent: AgentEvent | undefined;
  /** Set from the first connection until `close`. */
  registration: ServerRegistration | undefined;
  offersStats = false;
  isClosed = false;

  constructor(options: PrefetchOptions, target: ServerTarget, source: ReadSource) {
    this.#options = options;
    this.#target = target;
    this.#source = source;
    this.#explicitSession = options.session || process.env.SPECULATE_SESSION;
    this.#session = this.#explicitSession || findSessionInEnvironment(options.clients);
  }

  /** The first call starts connecting. Resolves when connected, or after `hostTimeoutMs`. */
  async connect(): Promise<void> {
    this.#pendingConnection ??= withTimeout(
      hostTimeoutMs,
      this.#openFirstConnection().catch((error) => this.#disable(error)),
    );
    await this.#pendingConnection;
  }

  /** For a client that names its session only in requests. Takes effect at the next `call-started` event. */
  updateSession(request: Message): void {
    if (!this.#explicitSession) this.#session = findSessionInRequest(this.#options.clients, request) ?? this.#session;
  }

  /** Set `isUrgent` for an event that may start or invalidate a job. Other events are batched. */
  enqueueEvent(createEvent: EventFactory, isUrgent = true): void {
    if (this.isClosed) return;
    if (this.#queue.push(createEvent) > maxQueuedEvents) {
      this.#disable(new Error(`more than ${maxQueuedEvents} events are queued for the host`));
    } else if (isUrgent) this.#scheduledFlush ??= setImmediate(() => this.#flushEvents());
    // Only the first event starts the timer, or a sequence of fast calls would postpone the flush indefinitely.
    else if (this.#queue.length === 1) this.#batchTimer.refresh();
  }

  /** Pauses the queue until `pendingEvent` resolves, and then sends that event first. */
  async prependEvent(pendingEvent: Promise<EventFactory>): Promise<void> {
    this.#pauseCount++;
    const createEvent = await pendingEvent;
    this.#queue.unshift(createEvent);
    this.#pauseCount--;
    this.#flushEvents();
  }

  lookUp(callId: CallId, read: McpRead): Promise<JobId | undefined> {
    return this.#callHost((connection) => connection.lookUp(callId, read));
  }

  getStats(): Promise<object | undefined> {
    return withTimeout(
      hostTimeoutMs,
      this.#callHost((connection) => connection.getStats()).then((stats) => stats ?? {}),
    );
  }

  async close(): Promise<void> {
    if (this.#queue.length > 0) await this.#pendingConnection;
    const pendingClose = this.#callHost((connection) => connection.close());
    this.isClosed = true;
    this.registration = undefined;
    this.offersStats = false;
    await withTimeout(hostTimeoutMs, pendingClose);
  }

  /** Runs `call` after the queued events. Returns undefined if there is no host, or if `call` fails. */
  async #callHost<T>(call: (connection: HostConnection) => Promise<T>): Promise<T | undefined> {
    this.#flushEvents();
    if (!this.registration) return undefined;
    return this.#binding.then(({ connection }) => connection && call(connection)).catch(() => undefined);
  }

  async #openFirstConnection(): Promise<void> {
    const connector = await this.#options.loadHostConnector();
    const binding = (await this.#connectToSession()) ?? (await this.#createFallbackBinding());
    if (this.isClosed) return binding.connection?.close();
    limitHeapGrowth();
    this.#binding = Promise.resolve(binding);
    this.offersStats = binding.connection?.offersStats ?? false;
    this.registration = connector.createServerRegistration(this.#options, this.#target);
    this.#flushEvents();
  }

  async #connectToSession(): Promise<HostBinding | undefined> {
    const session = this.#session;
    if (!session) return undefined;
    return (await this.#options.loadHostConnector()).connectToSessionHost(this.#options, this.#source, session);
  }

  async #createFallbackBinding(): Promise<HostBinding> {
    // The host of an explicit session checks permissions, and wrappers installed by `on` need its hooks to see edits.
    if (this.#explicitSession || process.env.SPECULATE_NEEDS_HOST) return {};
    return (await this.#options.loadHostConnector()).startEmbeddedHost(this.#options, this.#source);
  }

  async #reconnect(currentBinding: HostBinding): Promise<HostBinding> {
    const isLost = currentBinding.isClosed?.();
    if (!isLost && currentBinding.session === this.#session) return currentBinding;
    const sessionBinding = isLost ? undefined : await this.#connectToSession();
    if (!sessionBinding && !currentBinding.session) return currentBinding;
    const nextBinding = sessionBinding ?? (await this.#createFallbackBinding());
    await currentBinding.connection?.close();
    if (this.#latestServerEvent) nextBinding.connection?.observe(this.#latestServerEvent);
    return nextBinding;
  }

  #flushEvents(): void {
    this.#scheduledFlush = undefined;
    const { registration } = this;
    if (!registration || this.#pauseCount > 0) return;
    try {
      for (const createEvent of this.#queue.splice(0)) this.#sendEvent(createEvent(registration));
    } catch (error) {
      this.#disable(error);
    }
  }

  #sendEvent(event: AgentEvent): void {
    if (event.type === 'call-started') {
      if (this.#openCallIds.size === 0)
        this.#binding = this.#binding.then((currentBinding) => this.#reconnect(currentBinding));
      this.#openCallIds.add(event.id);
    } else if ('id' in event) this.#openCallIds.delete(event.id);
    else if (event.type === 'server-changed') this.#latestServerEvent = event;
    this.#binding.then(({ connection }) => connection?.observe(event)).catch((error) => this.#disable(error));
  }

  #disable(error: unknown): void {
    if (this.isClosed) return;
    console.error(`speculate: prefetching is disabled, relaying continues: ${getErrorMessage(error)}`);
    this.#queue = [];
    void this.close();
  }
}
