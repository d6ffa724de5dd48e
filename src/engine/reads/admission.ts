import type { CallId, ServerInfo } from '../events.ts';
import type { Failure } from '../failure.ts';
import { getChangedPaths, isWrite } from '../invalidation.ts';
import type { Job, JobOutcome, Prediction } from '../job.ts';
import { type CacheKey, type Call, getCacheKey, type McpCall, type McpRead, toMcpRead } from '../operation.ts';
import type { Observation } from '../predictor.ts';
import type { Settings } from '../settings.ts';
import { ServerLimiter } from './server-limiter.ts';

/** Decides which reads may be prefetched, and how many at a time. */
export class PrefetchAdmission {
  readonly #settings: Settings;
  readonly #limiters = new Map<string, ServerLimiter>();
  /** `callId` is the real call that the prefetch will serve, once that call has started. */
  readonly #prefetches = new Map<CacheKey, { server: string; tool: string; isRunning: boolean; callId?: CallId }>();

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  findServer(name: string): ServerInfo | undefined {
    return this.#limiters.get(name)?.server;
  }

  observe(event: Observation, now: number): void {
    if (event.type === 'server-changed') {
      const { server } = event;
      this.#limiters
        .getOrInsertComputed(server.name, () => new ServerLimiter(server, this.#settings))
        .updateServer(server);
    } else if (mayChangeResponses(event)) {
      for (const limiter of this.#limiters.values()) limiter.volatility.clearSamples();
    }
    if (!('call' in event) || event.call.kind !== 'mcp') return;
    const limiter = this.#limiters.get(event.call.server);
    if (event.type === 'call-started') this.#onCallStarted(event.id, event.call, now);
    else if (event.type === 'call-denied') limiter?.load.removeRequest(event.id);
    else if (event.type === 'call-finished' && event.failed) {
      limiter?.load.removeRequest(event.id);
      limiter?.backOff(event.reason, now);
    } else if (event.type === 'call-finished') {
      limiter?.load.finishRequest(event.id, now);
      if (event.call.readOnly) limiter?.recordResponse(toMcpRead(event.call), event.result, now);
    }
  }

  isAdmitted(read: McpRead, now: number): boolean {
    return this.#limiters.get(read.server)?.isAdmitted(read, now) ?? false;
  }

  findBackOffReason({ server, tool }: McpRead, now: number): Failure | undefined {
    return this.#limiters.get(server)?.findBackOffReason(tool, now);
  }

  /** A faster read does not justify a request. The minimum also excludes most tools that keep local state. */
  meetsMinLatency({ operation, expectedMs }: Prediction): boolean {
    return (
      operation.kind !== 'read' || expectedMs >= (this.#limiters.get(operation.server)?.settings.minLatencyMs ?? 0)
    );
  }

  hasCapacity({ server }: McpRead, now: number): boolean {
    const limiter = this.#limiters.get(server);
    if (!limiter?.isWithinRateLimit(now)) return false;
    const { load, settings } = limiter;
    return load.requestCount < (load.concurrency === 'concurrent' ? settings.concurrency : 1);
  }

  /** Whether a running prefetch would delay a real `call` that no prefetch can serve. */
  blocksCall({ key }: Job, call: Call): boolean {
    if (call.kind !== 'mcp') return false;
    const prefetch = this.#prefetches.get(key);
    if (!prefetch?.isRunning || prefetch.callId || prefetch.server !== call.server) return false;
    if (this.#prefetches.has(getCacheKey(toMcpRead(call)))) return false;
    const concurrency = this.#limiters.get(call.server)?.load.concurrency;
    // A call of the same tool is probably in the same batch as the predicted call.
    return concurrency === 'serial' || (concurrency === 'unknown' && prefetch.tool !== call.tool);
  }

  getLifetimeMs({ server, tool }: McpRead): number {
    return this.#limiters.get(server)?.getLifetimeMs(tool) ?? 0;
  }

  onJobStarted(read: McpRead, now: number): void {
    const { server, tool } = read;
    this.#prefetches.set(getCacheKey(read), { server, tool, isRunning: true });
    this.#limiters.get(server)?.load.startRequest(getCacheKey(read), tool, now);
    this.#limiters.get(server)?.recordPrefetch(now);
  }

  onJobFinished({ key }: Job, now: number): void {
    const prefetch = this.#prefetches.get(key);
    if (!prefetch) return;
    prefetch.isRunning = false;
    this.#limiters.get(prefetch.server)?.load.finishRequest(key, now);
  }

  onJobCompleted(outcome: JobOutcome, now: number): void {
    const { key } = outcome.job;
    const prefetch = this.#prefetches.get(key);
    const limiter = prefetch && this.#limiters.get(prefetch.server);
    this.#prefetches.delete(key);
    if (!limiter) return;
    limiter.load.removeRequest(key);
    if (outcome.served) return;
    limiter.recordFailure(prefetch.tool, outcome.failure, now);
    if (prefetch.callId) limiter.load.startRequest(prefetch.callId, prefetch.tool, now);
  }

  #onCallStarted(callId: CallId, call: McpCall, now: number): void {
    const prefetch = this.#prefetches.get(getCacheKey(toMcpRead(call)));
    if (prefetch && !prefetch.callId) prefetch.callId = callId;
    else this.#limiters.get(call.server)?.load.startRequest(callId, call.tool, now);
  }
}

function mayChangeResponses(event: Observation): boolean {
  if (event.type !== 'call-started' && event.type !== 'call-finished') return event.type === 'files-changed';
  return isWrite(event.call) || getChangedPaths(event.call).length > 0;
}
