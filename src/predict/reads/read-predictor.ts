import type { CallId, ServerInfo } from '../../engine/events.ts';
import { getChangedPaths, isWrite } from '../../engine/invalidation.ts';
import type { Job, JobOutcome, Prediction } from '../../engine/job.ts';
import { type CacheKey, type Call, getCacheKey, type McpRead, toMcpRead } from '../../engine/operation.ts';
import type { Observation, Predictor, SchedulerState } from '../../engine/predictor.ts';
import { getReadSettings, getToolLifetimeMs, type Settings } from '../../engine/settings.ts';
import { ModelState } from '../model-state.ts';
import { PrefetchBudget } from './budget.ts';
import { type Forecast, Forecaster } from './forecaster.ts';
import { createCallSource, getReadId, ReadHistory, type ValueSource } from './history.ts';
import { ServerModel } from './server-model.ts';
import { inferTemplates } from './template-inference.ts';
import { type PrefetchCandidate, ServeTrainer, StepTrainer } from './training.ts';

export interface ReadPredictorOptions {
  settings: Settings;
  /** Returns the model state of a server, which all workspaces share. */
  getServerModelState(identity: string): ModelState;
  /** Receives the rows that are private to this workspace: argument values and budgets. Defaults to session memory. */
  workspace?: ModelState;
  /** Whether an unset effort means `low`. */
  useLowEffort(): boolean;
}

/** A prompt, or the calls of one model response. */
interface AgentStep {
  /** The step's latest tool, or one of `stepNames`. */
  name: string;
  server?: ServerModel;
  turn?: string;
  startedAt: number;
  finishedAt?: number;
  pendingCallIds: Set<CallId>;
  forecast: Forecast;
  trainer: StepTrainer;
}

/** Frozen: the names of steps without a tool, and the suffix of a failed step, are hashed into row keys. */
const stepNames = { start: 'start', prompt: 'prompt', turnEnd: 'the turn', reset: 'a reset', failedSuffix: ' failed' };
/** Without turn ids, calls that start within this interval are siblings. */
const siblingGapMs = 300;
/** The minimum probability of a prefetch whose result is used to predict further reads. */
const minChainProbability = 0.6;
const maxRecentSteps = 6;
const emptyForecast: Forecast = { templateCandidates: [], candidates: [] };

/** Learns which reads follow each step, and the sources of their arguments. */
export class ReadPredictor implements Predictor {
  readonly #options: ReadPredictorOptions;
  readonly #workspace: ModelState;
  readonly #servers = new Map<string, ServerModel>();
  readonly #history = new ReadHistory();
  readonly #serveTrainer = new ServeTrainer(({ read, probability }, served) => {
    const server = this.#servers.get(read.server);
    if (server) this.#getBudget(server).recordCounterfactual(probability, served);
  });
  readonly #session = new ModelState();
  readonly #forecaster: Forecaster;
  readonly #chainedJobs = new WeakSet<Job>();
  #step = createAgentStep(stepNames.start, emptyForecast, 0);
  #previousStepName = '';
  /** The earlier steps whose prefetches could still be served. */
  #recentSteps: AgentStep[] = [];
  /** The forecast for the next step. */
  #forecast = emptyForecast;
  #isForecastStale = false;
  /** The candidates above the threshold whose job has not completed. */
  #predictions = new Map<CacheKey, Prediction & { expiresAt: number }>();

  constructor(options: ReadPredictorOptions) {
    this.#options = options;
    this.#workspace = options.workspace ?? new ModelState();
    this.#forecaster = new Forecaster(options.settings);
  }

  observe(observation: Observation, now: number): void {
    switch (observation.type) {
      case 'server-changed':
        this.#registerServer(observation.server);
        return;
      case 'prompt':
        this.#interruptSteps(stepNames.prompt, now);
        this.#history.addPrompt(observation.text);
        this.#isForecastStale = true;
        return;
      case 'turn-ended':
        this.#interruptSteps(stepNames.turnEnd, now);
        return;
      case 'reset':
        if (observation.reason !== 'environment-changed') this.#interruptSteps(stepNames.reset, now);
        return;
      case 'call-started':
        if (affectsReads(observation.call)) this.#onCallStarted(observation, now);
        return;
      case 'call-finished':
        if (affectsReads(observation.call)) this.#onCallFinished(observation, now);
        return;
      case 'call-denied':
        this.#step.pendingCallIds.delete(observation.id);
        return;
    }
  }

  predict({ now, jobs }: SchedulerState): Prediction[] {
    if (this.#isForecastStale) {
      const { sources, step } = this.#history;
      this.#forecast = this.#createForecast(sources, step, this.#step.name, this.#previousStepName, now);
      this.#serveTrainer.addCandidates(this.#forecast.candidates, now);
      this.#isForecastStale = false;
      this.#predictions.clear();
      this.#addPredictions(this.#forecast.candidates, 1);
    }
    for (const job of jobs) this.#predictFromPrefetch(job, now);
    return [...this.#predictions.values()].filter(({ expiresAt }) => expiresAt > now);
  }

  onJobCompleted(outcome: JobOutcome): void {
    const { job, served } = outcome;
    const { operation } = job.prediction;
    const server = operation.kind === 'read' && this.#servers.get(operation.server);
    if (!server) return;
    this.#predictions.delete(job.key);
    // A prefetch that was not permitted never reached the server.
    if (served || outcome.failure.reason !== 'not-permitted') this.#getBudget(server).recordOutcome(served);
    if (job.finishedAt !== undefined) server.recordLatency(operation.tool, job.finishedAt - job.startedAt);
  }

  #registerServer(server: ServerInfo): void {
    const { name, identity, tools } = server;
    const existingModel = this.#servers.get(name);
    if (existingModel?.identity === identity) existingModel.setTools(tools);
    else this.#servers.set(name, new ServerModel(server, this.#options.getServerModelState(identity), this.#workspace));
    this.#isForecastStale ||=
      this.#step.pendingCallIds.size === 0 && [stepNames.start, stepNames.prompt].includes(this.#step.name);
  }

  #onCallStarted({ id, call, turn }: Extract<Observation, { type: 'call-started' }>, now: number): void {
    const name = call.kind === 'mcp' ? call.tool : call.kind;
    if (!this.#isSibling(call, turn, now)) {
      const { server, name: stepName, finishedAt } = this.#step;
      if (finishedAt !== undefined) server?.recordThinkTime(stepName, now - finishedAt);
      this.#beginStep(name, now);
    }
    const server = call.kind === 'mcp' ? this.#servers.get(call.server) : undefined;
    Object.assign(this.#step, { name, server, turn, startedAt: now });
    this.#step.pendingCallIds.add(id);
    server?.recordToolName(name);
    if (isWrite(call)) {
      this.#history.lastWriteStep = this.#history.step;
      this.#invalidatePredictions();
    } else if (call.kind === 'mcp' && server) {
      const read = toMcpRead(call);
      const { sources, step } = this.#history;
      // The model generated all calls of a turn before receiving any of their results.
      const visibleSources = turn === undefined ? sources : sources.filter((source) => source.step < step);
      // A tool far below `minLatencyMs` is never prefetched, so learning its templates would waste time and memory.
      const isTooFast =
        server.getLatencyMs(read.tool) < getReadSettings(this.#options.settings, read.server).minLatencyMs / 2;
      if (!isTooFast) {
        const templates = inferTemplates(read, visibleSources, this.#history, server);
        server.recordCall(read.tool, templates, this.#previousStepName);
      }
      this.#history.recordCall(read);
      this.#predictions.delete(getCacheKey(read));
    }
  }

  #isSibling(call: Call, turn: string | undefined, now: number): boolean {
    const step = this.#step;
    if (turn !== undefined) return turn === step.turn;
    if (now - step.startedAt > siblingGapMs) return false;
    if (step.pendingCallIds.size > 0) return true;
    // A served call finishes immediately, before its siblings start.
    const key = call.kind === 'mcp' && call.tool === step.name && getCacheKey(toMcpRead(call));
    return step.forecast.candidates.some(({ read }) => getCacheKey(read) === key);
  }

  #onCallFinished(observation: Extract<Observation, { type: 'call-finished' }>, now: number): void {
    const { id, call, ms, failed, served, result } = observation;
    const server = call.kind === 'mcp' && this.#servers.get(call.server);
    if (server) {
      const read = toMcpRead(call);
      this.#history.addSource(
        this.#createSource(read, failed ? undefined : (result ?? ''), this.#history.step, server),
      );
      if (call.readOnly && !failed) {
        if (served.size === 0) server.recordLatency(call.tool, ms);
        this.#step.trainer.recordRead(read);
        this.#serveTrainer.recordRequest(read, now - ms);
        const lifetimeMs = getToolLifetimeMs(getReadSettings(this.#options.settings, read.server), read.tool);
        // With a long think time, each list item is better prefetched just before its call.
        const recentSteps = server.hasShortThinkTime(call.tool) ? this.#recentSteps : [];
        for (const { trainer, startedAt } of recentSteps)
          if (now - startedAt < lifetimeMs) trainer.recordLaterRead(read);
      }
    }
    this.#step.pendingCallIds.delete(id);
    if (this.#step.pendingCallIds.size > 0) return;
    this.#step.finishedAt = now;
    if (failed) this.#step.name += stepNames.failedSuffix;
    for (const { trainer } of [...this.#recentSteps, this.#step]) trainer.train();
    this.#isForecastStale = true;
  }

  #createSource(read: McpRead, result: string | undefined, step: number, server: ServerModel): ValueSource {
    const source = createCallSource(read, result ?? '', step);
    if (result !== undefined) this.#forecaster.applyRules(source, read, result, server);
    return source;
  }

  #beginStep(name: string, now: number): void {
    this.#step.trainer.train();
    this.#recentSteps = [...this.#recentSteps, this.#step].slice(-maxRecentSteps);
    this.#previousStepName = this.#step.name;
    for (const server of this.#servers.values()) server.recordStep(this.#previousStepName);
    this.#step = createAgentStep(name, this.#forecast, now);
    this.#forecast = emptyForecast;
    this.#isForecastStale = false;
    this.#history.step++;
  }

  #interruptSteps(name: string, now: number): void {
    this.#beginStep(name, now);
    this.#invalidatePredictions();
  }

  /** Drops all predictions, because no earlier prefetch can be served. */
  #invalidatePredictions(): void {
    this.#recentSteps = [];
    this.#serveTrainer.discardAll();
    this.#predictions.clear();
  }

  #createForecast(
    sources: ValueSource[],
    step: number,
    latestStepName: string,
    previousStepName: string,
    now: number,
  ): Forecast {
    const weights = { workspace: this.#workspace, session: this.#session };
    const context = { history: this.#history, sources, step, latestStepName, previousStepName, ...weights };
    return this.#forecaster.createForecast(this.#servers.values(), context, now);
  }

  /** Predicts from the result of `job` if the agent's think time is too short to hide the next read. */
  #predictFromPrefetch(job: Job, now: number): void {
    const { operation, probability } = job.prediction;
    if (
      operation.kind !== 'read' ||
      job.result === undefined ||
      probability < minChainProbability ||
      this.#chainedJobs.has(job)
    )
      return;
    this.#chainedJobs.add(job);
    const server = this.#servers.get(operation.server);
    if (
      !server?.hasShortThinkTime(operation.tool) ||
      this.#history.findCallStep(getReadId(operation)) === this.#history.step
    )
      return;
    const step = this.#history.step + 1;
    const sources = [this.#createSource(operation, job.result, step, server), ...this.#history.sources];
    const { candidates } = this.#createForecast(sources, step, operation.tool, this.#step.name, now);
    this.#addPredictions(candidates, probability);
  }

  /** `contextProbability` is the probability of the context in which `candidates` were scored. */
  #addPredictions(candidates: PrefetchCandidate[], contextProbability: number): void {
    for (const { read, probability, rationale, expiresAt } of candidates) {
      const server = this.#servers.get(read.server);
      if (!server || contextProbability * probability < this.#getBudget(server).threshold) continue;
      const expectedMs = server.getLatencyMs(read.tool);
      const prediction = { operation: read, probability: contextProbability * probability, expectedMs, rationale };
      this.#predictions.set(getCacheKey(read), { ...prediction, expiresAt });
    }
  }

  #getBudget({ name, identity }: ServerModel): PrefetchBudget {
    const { settings, useLowEffort } = this.#options;
    const effort = getReadSettings(settings, name).effort ?? (useLowEffort() ? 'low' : 'normal');
    return new PrefetchBudget(this.#workspace, identity, effort);
  }
}

function createAgentStep(name: string, forecast: Forecast, startedAt: number): AgentStep {
  return {
    name,
    startedAt,
    pendingCallIds: new Set(),
    forecast,
    trainer: new StepTrainer(forecast.templateCandidates),
  };
}

/** A file read neither invalidates a prefetch nor helps to predict the next MCP read. */
function affectsReads(call: Call): boolean {
  return call.kind === 'mcp' || isWrite(call) || (call.kind !== 'subagent' && getChangedPaths(call).length > 0);
}
