import type { Decision, TraceEntry } from '../../src/engine/decisions.ts';
import { Engine } from '../../src/engine/engine.ts';
import type { EngineEvent } from '../../src/engine/events.ts';
import { capabilitiesByMode, type ExecutionMode, type Job, type Prediction } from '../../src/engine/job.ts';
import { type Call, type Check, listOperations } from '../../src/engine/operation.ts';
import type { Predictor } from '../../src/engine/predictor.ts';
import { defaultSettings, type Effort } from '../../src/engine/settings.ts';
import { isWithin } from '../../src/platform/files.ts';
import { ModelState } from '../../src/predict/model-state.ts';
import { createPredictors } from '../../src/predict/predictors.ts';
import { type Timer, VirtualClock } from '../../src/replay/simulator.ts';
import { parseShellCall } from '../../src/shell/shell-call.ts';

export const worktreePath = '/code/shop';

export function createShellCall(line: string, cwd = worktreePath): Call {
  return parseShellCall(line, cwd);
}

export function parseFirstCheck(line: string): Check {
  return listOperations(createShellCall(line))[0] as Check;
}

/** Returns a predictor that predicts `lines` at every event. */
export function createCheckPredictor(...lines: string[]): Predictor {
  return createFixedPredictor(
    lines.map((line) => ({ operation: parseFirstCheck(line), probability: 1, expectedMs: 1500, rationale: '' })),
  );
}

export function createFixedPredictor(predictions: Prediction[]): Predictor {
  return { observe() {}, predict: () => predictions, onJobCompleted() {} };
}

export interface EngineHarnessOptions {
  effort?: Effort;
  executionMode?: ExecutionMode;
  modelState?: ModelState;
  /** The worktree that the session is launched in. */
  cwd?: string;
  projectCommands?: string[];
  maxConcurrentChecks?: number;
  /** Replaces the default predictors. */
  predictors?: Predictor[];
  /** The durations of a real run and of a job for the command `text`. */
  getRealMs?(text: string): number;
  getJobMs?(text: string): number;
}

/** A scripted agent and executor around the real engine and predictors, on a virtual clock. */
export class EngineHarness {
  readonly engine: Engine;
  readonly trace: TraceEntry[] = [];
  readonly startedJobs: Job[] = [];
  readonly #clock = new VirtualClock();
  readonly #cwd: string;
  readonly #getRealMs: (text: string) => number;
  readonly #getJobMs: (text: string) => number;
  readonly #lookupResults = new Map<number, boolean>();
  #tickTimer: Timer | undefined;
  #lastId = 0;
  #editedAt = -1;

  constructor(options: EngineHarnessOptions = {}) {
    const {
      effort,
      executionMode = 'untracked',
      modelState: learning = new ModelState(),
      cwd = worktreePath,
      getRealMs: realMs = () => 1500,
    } = options;
    const settings = { ...defaultSettings, checks: { ...defaultSettings.checks, effort } };
    const findWorktree = (path: string) => (isWithin(path, cwd) ? cwd : undefined);
    const predictors =
      options.predictors ??
      createPredictors({
        settings,
        workspace: learning,
        getServerModelState: () => new ModelState(),
        listProjectChecks: () => (options.projectCommands ?? []).map(parseFirstCheck),
        useLowEffort: () => executionMode === 'in-place',
        findWorktree,
      });
    const record = (entry: TraceEntry) => void this.trace.push(entry);
    this.engine = new Engine({
      clock: () => this.now,
      settings,
      predictors,
      getCapabilities: () => capabilitiesByMode[executionMode],
      maxConcurrentChecks: options.maxConcurrentChecks,
      findWorktree,
      record,
    });
    this.#cwd = cwd;
    this.#getRealMs = realMs;
    this.#getJobMs = options.getJobMs ?? realMs;
    this.send({ type: 'session-started', cwd }, { type: 'prompt', text: 'Fix the cart.' });
  }

  get now(): number {
    return this.#clock.now;
  }

  /** The commands that have a job now. */
  get jobs(): string[] {
    return this.engine.jobs.map(formatJob);
  }

  /** The reason for each discard. */
  get discards(): string[] {
    return this.trace.flatMap((entry) => (entry.type === 'discard' ? entry.reason : []));
  }

  send(...events: EngineEvent[]): void {
    const responses = this.engine.handleEvents(...events).flatMap((decision) => this.#applyDecision(decision));
    if (responses.length > 0) return void this.send(...responses);
    this.#clock.cancel(this.#tickTimer);
    this.#tickTimer = this.#clock.schedule(this.engine.nextDeadline, () => this.send({ type: 'tick' }));
  }

  think(ms = 2000): this {
    this.#clock.advanceTo(this.now + ms);
    return this;
  }

  /** Simulates a call that makes no lookup. */
  runCall(call: Call, ms = 20): this {
    const id = String(++this.#lastId);
    this.send({ type: 'call-started', id, call });
    this.think(ms);
    if (call.kind === 'edit' && call.paths.some((path) => isWithin(path, this.#cwd))) this.#editedAt = this.now;
    this.send({ type: 'call-finished', id, failed: false });
    return this;
  }

  editFile(path = 'src/cart.ts'): this {
    return this.runCall({ kind: 'edit', paths: [`${this.#cwd}/${path}`] });
  }

  /** Runs `line`, and returns whether all of its checks were served. */
  runLine(line: string, failed = false, result?: string): boolean {
    const id = String(++this.#lastId);
    const call = createShellCall(line, this.#cwd);
    this.send({ type: 'call-started', id, call });
    const served = listOperations(call).map((operation) => {
      const lookupId = ++this.#lastId;
      this.send({ type: 'lookup-started', lookupId, call: id, operation });
      while (!this.#lookupResults.has(lookupId) && this.#clock.runNext());
      if (!this.#lookupResults.get(lookupId)) this.think(this.#getRealMs((operation as Check).text));
      return this.#lookupResults.get(lookupId);
    });
    this.send({ type: 'call-finished', id, failed, result });
    return served.every(Boolean);
  }

  endSession(): void {
    this.send({ type: 'turn-ended' }, { type: 'reset', reason: 'session-ended' });
  }

  #applyDecision(decision: Decision): EngineEvent[] {
    switch (decision.type) {
      case 'start': {
        const { job } = decision;
        this.startedJobs.push(job);
        this.#clock.schedule(this.now + this.#getJobMs(formatJob(job)), () =>
          this.send({ type: 'job-finished', job: job.id }),
        );
        return [];
      }
      case 'revalidate': {
        const { id, startedAt } = decision.job;
        return startedAt < this.#editedAt ? [{ type: 'job-failed', job: id, failure: { reason: 'stale' } }] : [];
      }
      case 'serve':
        this.#lookupResults.set(decision.lookupId, true);
        return [{ type: 'job-served', job: decision.job.id }];
      case 'miss':
        this.#lookupResults.set(decision.lookupId, false);
        return [];
      default:
        return [];
    }
  }
}

function formatJob({ prediction: { operation } }: Job): string {
  return operation.kind === 'check' ? operation.text : operation.tool;
}
