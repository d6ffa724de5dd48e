import { BoundedMap } from '../../util/collections.ts';
import { hashText } from '../../util/hash.ts';
import type { ServerInfo } from '../events.ts';
import type { Failure, FailureReason } from '../failure.ts';
import { type CacheKey, getCacheKey, type McpRead } from '../operation.ts';
import { getReadSettings, getToolLifetimeMs, type ReadSettings, type Settings } from '../settings.ts';
import { findArgumentExclusion, getEligibility } from './eligibility.ts';

const sampleLength = 4096;
const minuteMs = 60_000;
const maxBackOffMs = 15 * minuteMs;
/** After this many consecutive prefetch failures, a tool is suppressed until one of its real calls succeeds. */
const maxConsecutiveFailures = 3;

interface TimedRequest {
  tool: string;
  startedAt: number;
  /** The requests that were in flight at `startedAt`. */
  predecessors: TimedRequest[];
  finishedAt?: number;
}

/** Tracks one server's real and speculative requests, and infers the server's concurrency from their timing. */
class ServerLoad {
  readonly #inFlight = new BoundedMap<string, TimedRequest>(100);
  /** By tool: the best estimate of its latency without queueing. */
  readonly #minLatencyMs = new BoundedMap<string, number>(1000);
  #concurrencyScore: number | undefined;

  get concurrency(): 'unknown' | 'serial' | 'concurrent' {
    if (this.#concurrencyScore === undefined) return 'unknown';
    return this.#concurrencyScore > 0 ? 'concurrent' : 'serial';
  }

  get requestCount(): number {
    return this.#inFlight.size;
  }

  startRequest(id: string, tool: string, now: number): void {
    this.#inFlight.set(id, { tool, startedAt: now, predecessors: [...this.#inFlight.values()] });
  }

  /** Removes a request without using its timing, as when it was cancelled, failed or never sent. */
  removeRequest(id: string): void {
    this.#inFlight.get(id)?.predecessors.splice(0);
    this.#inFlight.delete(id);
  }

  finishRequest(id: string, now: number): void {
    const request = this.#inFlight.get(id);
    if (!request) return;
    request.finishedAt = now;
    const { tool, startedAt, predecessors } = request;
    const pendingRequests = new Set(this.#inFlight.values());
    const isOutOfOrder = predecessors.some((predecessor) => pendingRequests.has(predecessor));
    // A serial server cannot start this request before responding to the predecessors.
    const dequeuedAt = Math.max(startedAt, ...predecessors.map(({ finishedAt }) => finishedAt ?? startedAt));
    const minLatencyMs = this.#minLatencyMs.get(tool) ?? Number.POSITIVE_INFINITY;
    if (isOutOfOrder) this.#updateScore(true);
    else if (dequeuedAt - startedAt > minLatencyMs / 2) this.#updateScore(now - dequeuedAt < minLatencyMs / 2);
    if (isOutOfOrder || dequeuedAt === startedAt) this.#minLatencyMs.set(tool, Math.min(minLatencyMs, now - startedAt));
    this.removeRequest(id);
  }

  #updateScore(isConcurrent: boolean): void {
    this.#concurrencyScore = Math.max(-1, Math.min(3, (this.#concurrencyScore ?? 0) + (isConcurrent ? 1 : -1)));
  }
}

/** Detects the tools of one server whose responses change without a write. Compares only the agent's real calls. */
class VolatilityDetector {
  readonly #samples = new BoundedMap<CacheKey, { digest: number; receivedAt: number }>(500);
  readonly #lifetimesMs = new Map<string, number>();

  getLifetimeMs(tool: string): number {
    return this.#lifetimesMs.get(tool) ?? Number.POSITIVE_INFINITY;
  }

  /** A first change shortens the tool's lifetime, a second sets 0, and an unchanged response extends the lifetime. */
  recordResponse(read: McpRead, result: string, configuredMs: number, now: number): void {
    const digest = hashText(result.slice(0, sampleLength), hashText(result.slice(-sampleLength), result.length));
    const previousSample = this.#samples.get(getCacheKey(read));
    this.#samples.set(getCacheKey(read), { digest, receivedAt: now });
    if (!previousSample) return;
    const intervalMs = now - previousSample.receivedAt;
    const learnedMs = this.#lifetimesMs.get(read.tool);
    if (previousSample.digest !== digest) {
      if (intervalMs <= configuredMs) this.#lifetimesMs.set(read.tool, learnedMs === undefined ? intervalMs / 2 : 0);
    } else if (learnedMs !== undefined) this.#lifetimesMs.set(read.tool, Math.max(learnedMs, intervalMs));
  }

  /** Call after an event that may legitimately change any response. */
  clearSamples(): void {
    this.#samples.clear();
  }
}

/** Limits the prefetches to one server by eligibility, rate, volatility and earlier failures. */
export class ServerLimiter {
  readonly load = new ServerLoad();
  readonly volatility = new VolatilityDetector();
  readonly settings: ReadSettings;
  #server: ServerInfo;
  readonly #sessionSettings: Settings;
  readonly #eligibilityByTool = new Map<string, boolean>();
  readonly #interactiveTools = new Set<string>();
  readonly #failureCounts = new Map<string, number>();
  #prefetchTimes: number[] = [];
  #backOff: { endsAt: number; durationMs: number; reason: 'unauthorized' | 'rate-limited' } | undefined;

  constructor(server: ServerInfo, settings: Settings) {
    this.#server = server;
    this.#sessionSettings = settings;
    this.settings = getReadSettings(settings, server.name);
  }

  get server(): ServerInfo {
    return this.#server;
  }

  updateServer(server: ServerInfo): void {
    this.#server = server;
    this.#eligibilityByTool.clear();
    this.volatility.clearSamples();
  }

  isAdmitted(read: McpRead, now: number): boolean {
    const { tool } = read;
    if (!this.#isEligible(tool) || this.findBackOffReason(tool, now) || this.getLifetimeMs(tool) === 0) return false;
    return this.settings.allow.includes(tool) || !findArgumentExclusion(read);
  }

  /** Returns the reason for which an eligible `tool` is currently not prefetched. */
  findBackOffReason(tool: string, now: number): Failure | undefined {
    if (this.#interactiveTools.has(tool)) return { reason: 'interactive' };
    if (this.#backOff && now < this.#backOff.endsAt) return { reason: this.#backOff.reason };
    return (this.#failureCounts.get(tool) ?? 0) >= maxConsecutiveFailures ? { reason: 'error' } : undefined;
  }

  isWithinRateLimit(now: number): boolean {
    this.#prefetchTimes = this.#prefetchTimes.filter((sentAt) => sentAt > now - minuteMs);
    return this.#prefetchTimes.length < this.settings.callsPerMinute;
  }

  getLifetimeMs(tool: string): number {
    return Math.min(getToolLifetimeMs(this.settings, tool), this.volatility.getLifetimeMs(tool));
  }

  recordPrefetch(now: number): void {
    this.#prefetchTimes.push(now);
  }

  recordResponse(read: McpRead, result: string | undefined, now: number): void {
    this.#failureCounts.delete(read.tool);
    if (result !== undefined)
      this.volatility.recordResponse(read, result, getToolLifetimeMs(this.settings, read.tool), now);
  }

  recordFailure(tool: string, { reason }: Failure, now: number): void {
    if (reason === 'interactive') this.#interactiveTools.add(tool);
    if (reason === 'error' || reason === 'deadline')
      this.#failureCounts.set(tool, (this.#failureCounts.get(tool) ?? 0) + 1);
    this.backOff(reason, now);
  }

  /** Pauses prefetching, with exponential back-off, after an authorization or rate-limit failure. */
  backOff(reason: FailureReason | undefined, now: number): void {
    if (reason !== 'unauthorized' && reason !== 'rate-limited') return;
    // Concurrent requests fail together, and count as one failure.
    if (this.#backOff && now < this.#backOff.endsAt) return;
    const previousMs = this.#backOff && now < this.#backOff.endsAt + maxBackOffMs ? this.#backOff.durationMs : 0;
    const durationMs = Math.min(maxBackOffMs, Math.max(minuteMs, 2 * previousMs));
    this.#backOff = { endsAt: now + durationMs, durationMs, reason };
  }

  #isEligible(name: string): boolean {
    return this.#eligibilityByTool.getOrInsertComputed(name, () => {
      const tool = this.#server.tools.find((tool) => tool.name === name);
      return tool !== undefined && getEligibility(this.#server, tool, this.#sessionSettings).eligible;
    });
  }
}
