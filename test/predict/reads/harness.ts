// The real engine and read predictor on a simulated clock, between a scripted agent and simulated servers.

import type { Decision, TraceEntry } from '../../../src/engine/decisions.ts';
import { Engine } from '../../../src/engine/engine.ts';
import type { EngineEvent, LookupId, ServerInfo } from '../../../src/engine/events.ts';
import type { FailureReason } from '../../../src/engine/failure.ts';
import { capabilitiesByMode, type Job, type JobId } from '../../../src/engine/job.ts';
import { type Call, type JsonObject, type McpCall, type McpRead, toMcpRead } from '../../../src/engine/operation.ts';
import { defaultSettings, type ReadSettings } from '../../../src/engine/settings.ts';
import { ModelState } from '../../../src/predict/model-state.ts';
import { ReadPredictor } from '../../../src/predict/reads/read-predictor.ts';
import { type Timer, VirtualClock } from '../../../src/replay/simulator.ts';
import { memoize } from '../../../src/util/collections.ts';

export interface FakeServer {
  /** A returned string is the result's text, and any other value is sent as JSON. Tools named `update_*` write. */
  tools: Record<string, (args: JsonObject) => unknown>;
  /** The default is 300. */
  latencyMs?: number | ((tool: string) => number);
  identity?: string;
  isSerial?: boolean;
  location?: ServerInfo['location'];
  /** Returns the reason with which the prefetch of `read` fails, if any. */
  getFailureReason?(read: McpRead): FailureReason | undefined;
}

/** The model states that persist across sessions. */
export interface PersistentModels {
  workspace: ModelState;
  getServerModelState(identity: string): ModelState;
}

export interface ReadHarnessOptions {
  reads?: Partial<ReadSettings>;
  models?: PersistentModels;
  /** The think time before each turn. The default is 2,000. */
  thinkMs?: number;
  /** Whether the client reports which calls belong to one model response. A wrapper alone cannot. */
  reportsTurns?: boolean;
}

export interface SimulatedResult {
  text: string;
  served: boolean;
  waitedMs: number;
}

/** `server.tool`, and its arguments. */
export type ToolRequest = [name: string, args?: JsonObject];

export function createEmptyModels(): PersistentModels {
  return { workspace: new ModelState(), getServerModelState: memoize((_: string) => new ModelState(), String) };
}

export class ReadHarness {
  readonly trace: TraceEntry[] = [];
  /** Every prefetch that reached a server. `inFlight` counts that server's running prefetches, including this one. */
  readonly prefetches: (McpRead & { startedAt: number; inFlight: number })[] = [];
  readonly clock = new VirtualClock();
  /** Receives the wall-clock duration of each decision. */
  onDecision: ((ms: number) => void) | undefined;
  readonly #servers: Record<string, FakeServer>;
  readonly #options: ReadHarnessOptions;
  readonly #engine: Engine;
  readonly #running = new Map<JobId, { server: string; timer: Timer }>();
  readonly #lookupCallbacks = new Map<LookupId, (text: string | undefined) => void>();
  readonly #idleAtByServer = new Map<string, number>();
  #tick: Timer | undefined;
  #lastId = 0;

  constructor(servers: Record<string, FakeServer>, options: ReadHarnessOptions = {}) {
    const settings = { ...defaultSettings, reads: { ...defaultSettings.reads, ...options.reads } };
    this.#servers = servers;
    this.#options = options;
    this.#engine = new Engine({
      clock: () => this.clock.now,
      settings,
      predictors: [
        new ReadPredictor({ settings, useLowEffort: () => false, ...(options.models ?? createEmptyModels()) }),
      ],
      getCapabilities: () => capabilitiesByMode.untracked,
      findWorktree: () => '/tree',
      record: (entry) => this.trace.push(entry),
    });
    this.send({ type: 'session-started', cwd: '/tree' });
    for (const [name, { tools, location = 'remote', identity = name }] of Object.entries(servers)) {
      const toolInfos = Object.keys(tools).map((name) => ({ name, readOnly: !name.startsWith('update_') }));
      this.send({ type: 'server-changed', server: { name, identity, location, tools: toolInfos } });
    }
  }

  /** The fraction of prefetches that were not served. */
  get wastedFraction(): number {
    return 1 - this.trace.filter(({ type }) => type === 'hit' || type === 'join').length / this.prefetches.length;
  }

  sendPrompt(text: string): void {
    this.send({ type: 'turn-ended' });
    this.wait(5000);
    this.send({ type: 'prompt', text });
  }

  call(...request: ToolRequest): SimulatedResult {
    return this.callConcurrently([request])[0] as SimulatedResult;
  }

  /** Waits for the think time, then makes the calls of one turn concurrently and returns their results. */
  callConcurrently(requests: ToolRequest[]): SimulatedResult[] {
    this.wait(this.#options.thinkMs ?? 2000);
    const turn = this.#options.reportsTurns ? `turn ${this.#lastId}` : undefined;
    const results: SimulatedResult[] = [];
    let pendingCount = requests.length;
    for (const [index, [name, args = {}]] of requests.entries()) {
      const [server = '', tool = ''] = name.split('.');
      this.#startCall({ kind: 'mcp', server, tool, args, readOnly: !tool.startsWith('update_') }, turn, (result) => {
        results[index] = result;
        pendingCount--;
      });
    }
    while (pendingCount > 0 && this.clock.runNext());
    return results;
  }

  /** Simulates a call of a built-in tool of the client. */
  callBuiltInTool(call: Call): void {
    const id = String(++this.#lastId);
    this.wait(500);
    this.send({ type: 'call-started', id, call });
    this.wait(20);
    this.send({ type: 'call-finished', id, failed: false });
  }

  wait(ms: number): void {
    this.clock.advanceTo(this.clock.now + ms);
  }

  endSession(): void {
    this.send({ type: 'reset', reason: 'session-ended' });
  }

  send(event: EngineEvent): void {
    const start = performance.now();
    const decisions = this.#engine.handleEvents(event);
    this.onDecision?.(performance.now() - start);
    for (const decision of decisions) this.#applyDecision(decision);
    this.clock.cancel(this.#tick);
    this.#tick = this.clock.schedule(this.#engine.nextDeadline, () => this.send({ type: 'tick' }));
  }

  #startCall(call: McpCall, turn: string | undefined, onResult: (result: SimulatedResult) => void): void {
    const lookupId = ++this.#lastId;
    const startedAt = this.clock.now;
    const finishCall = (text: string, served: boolean) => {
      this.send({ type: 'call-finished', id: String(lookupId), failed: false, result: text });
      onResult({ text, served, waitedMs: this.clock.now - startedAt });
    };
    const forwardCall = () => this.#sendRequest(toMcpRead(call), (text) => finishCall(text, false));
    this.send({ type: 'call-started', id: String(lookupId), call, turn });
    if (!call.readOnly) return void forwardCall();
    this.#lookupCallbacks.set(lookupId, (text) => {
      this.#lookupCallbacks.delete(lookupId);
      if (text === undefined) forwardCall();
      else this.clock.schedule(this.clock.now, () => finishCall(text, true));
    });
    this.send({ type: 'lookup-started', lookupId, call: String(lookupId), operation: toMcpRead(call) });
  }

  #applyDecision(decision: Decision): void {
    if (decision.type === 'start') this.#startJob(decision.job);
    else if (decision.type === 'miss') this.#lookupCallbacks.get(decision.lookupId)?.(undefined);
    else if (decision.type === 'cancel') {
      this.clock.cancel(this.#running.get(decision.job.id)?.timer);
      this.#running.delete(decision.job.id);
    } else if (decision.type === 'serve') {
      this.clock.schedule(this.clock.now, () => {
        this.send({ type: 'job-served', job: decision.job.id });
        this.#lookupCallbacks.get(decision.lookupId)?.(decision.job.result);
      });
    }
  }

  #startJob({ id, prediction }: Job): void {
    const read = prediction.operation as McpRead;
    const timer = this.#sendRequest(read, (result) => {
      const reason = this.#servers[read.server]?.getFailureReason?.(read);
      this.#running.delete(id);
      this.send(
        reason ? { type: 'job-failed', job: id, failure: { reason } } : { type: 'job-finished', job: id, result },
      );
    });
    this.#running.set(id, { server: read.server, timer });
    const inFlight = [...this.#running.values()].filter(({ server }) => server === read.server).length;
    this.prefetches.push({ ...read, startedAt: this.clock.now, inFlight });
  }

  #sendRequest({ server, tool, args }: McpRead, onResponse: (text: string) => void): Timer {
    const { tools, latencyMs = 300, isSerial } = this.#servers[server] as FakeServer;
    const result = tools[tool]?.(args) ?? '';
    const ms = typeof latencyMs === 'number' ? latencyMs : latencyMs(tool);
    const doneAt = Math.max(this.clock.now, (isSerial && this.#idleAtByServer.get(server)) || 0) + ms;
    this.#idleAtByServer.set(server, doneAt);
    return this.clock.schedule(doneAt, () => onResponse(typeof result === 'string' ? result : JSON.stringify(result)));
  }
}

/** Creates an issue tracker that returns `length` new ids for every list call. */
export function createTrackerServer(overrides: Partial<FakeServer> = {}, length = 3): FakeServer {
  let lastId = 100;
  const tools: FakeServer['tools'] = {
    list_items: () => ({ items: Array.from({ length }, () => ({ id: `item-${++lastId}` })) }),
    get_item: ({ id }) => ({ id, title: `About ${id}` }),
    update_item: ({ id }) => ({ id }),
  };
  return { ...overrides, tools: { ...tools, ...overrides.tools } };
}

export function parseItemIds({ text }: SimulatedResult): string[] {
  return text.match(/item-\d+/g) ?? [];
}

/** Lists the tracker's items and reads each, sequentially or in one turn. */
export function listAndReadItems(harness: ReadHarness, parallel = false): SimulatedResult[] {
  const requests = parseItemIds(harness.call('tracker.list_items', { query: 'open' })).map(
    (id): ToolRequest => ['tracker.get_item', { id }],
  );
  return parallel ? harness.callConcurrently(requests) : requests.map((request) => harness.call(...request));
}

export function repeatTimes<T>(count: number, callback: (index: number) => T): T[] {
  return Array.from({ length: count }, (_, index) => callback(index));
}
