import type { FailureReason } from '../../engine/failure.ts';
import type { Job, JobOutcome, Prediction } from '../../engine/job.ts';
import { type Check, getCacheKey } from '../../engine/operation.ts';
import type { Observation, Predictor, SchedulerState } from '../../engine/predictor.ts';
import type { Effort, Settings } from '../../engine/settings.ts';
import type { ModelState } from '../model-state.ts';
import { OnlineCalibrator } from './calibration.ts';
import { type ScoredCheck, scoreKnownCommands, scoreProjectChecks } from './candidates.ts';
import { toCheckCommand, toWorktreeCheck } from './command.ts';
import type { CheckTiming } from './durations.ts';
import { NetworkScorer, shippedModel } from './model.ts';
import { PendingCalls, SessionTracker, type TrackerOptions } from './session-tracker.ts';

/** The seconds that may be wasted for each second hidden, and the threshold when the waste equals that limit. */
const wasteLimitsByEffort: Record<Effort, { maxWasteRatio: number; baseThreshold: number }> = {
  low: { maxWasteRatio: 2, baseThreshold: 0.18 },
  normal: { maxWasteRatio: 5, baseThreshold: 0.05 },
  high: { maxWasteRatio: 19, baseThreshold: 0.0036 },
};

/** Frozen: the prefix of a stored row key. */
const wasteBudgetPrefix = 'budget ';
/** A workspace starts with this much hidden time at exactly its budget, so its first jobs barely move the threshold. */
const priorHiddenMs = 100_000;
const minThresholdScale = 0.3;
const thresholdExponent = 2;

export interface CheckPredictorOptions extends TrackerOptions {
  settings: Settings;
  listProjectChecks(cwd: string): Check[];
  useLowEffort(): boolean;
}

/** The median time from an edit to the next check. */
const medianLeadTimeMs = 4500;
/** The approximate time for which an estimate is valid, until the next event. */
const horizonMs = 8000;
/** Long runs are rare, so their estimates are the least reliable, and a wrong prediction costs the most. */
const longRunDiscountExponent = 0.15;
/** A running job loses its slot only to a clearly better prediction, because cancelling discards its progress. */
const hysteresisFactor = 1.5;
/** For a shorter check, the lookup costs more than the job hides. */
const minCheckDurationMs = 100;
const maxConfidenceFactor = (medianLeadTimeMs / minCheckDurationMs) ** longRunDiscountExponent;
/** After one of these failures, the next job for the same command would probably fail too. */
export const persistentFailureReasons = new Set<FailureReason>([
  'tainted',
  'writes-files',
  'limit',
  'deadline',
  'conflict',
  'streams',
]);

/** Scores every possible next check at every event, and predicts those whose benefit justifies their waste. */
export class CheckPredictor implements Predictor {
  readonly #options: CheckPredictorOptions;
  readonly #scorer: NetworkScorer;
  readonly #calibrator: OnlineCalibrator;
  readonly #tracker: SessionTracker;
  readonly #budget: WasteBudget;
  readonly #pendingCalls = new PendingCalls();
  #candidates: ScoredCheck[] = [];
  #effort: Effort = 'normal';

  constructor(options: CheckPredictorOptions, model = shippedModel) {
    this.#options = options;
    this.#scorer = NetworkScorer.getInstance(model.network);
    this.#calibrator = new OnlineCalibrator(options.workspace, model.network);
    this.#tracker = new SessionTracker(options, model.prior, (examples) => this.#calibrator.train(examples));
    this.#budget = new WasteBudget(options.workspace);
  }

  observe(observation: Observation, now: number): void {
    this.#pendingCalls.observe(observation);
    if (observation.type === 'turn-ended') this.#candidates = [];
    const candidateSet = this.#tracker.observe(observation, now);
    const worktree = this.#tracker.currentTracker?.worktree;
    if (!candidateSet || !worktree) return;
    const { listProjectChecks, settings } = this.#options;
    this.#candidates = [
      ...scoreKnownCommands(this.#scorer, this.#calibrator, candidateSet),
      ...scoreProjectChecks(listProjectChecks(worktree), worktree, candidateSet, settings.checks.pin),
    ];
  }

  predict(schedulerState: SchedulerState): Prediction[] {
    const worktree = this.#tracker.currentTracker?.worktree;
    if (!worktree || this.#pendingCalls.some((call) => this.#tracker.changesCode(call))) return [];
    return [...this.#predictPendingChecks(), ...this.#predictLikelyChecks(worktree, schedulerState)];
  }

  onJobCompleted(outcome: JobOutcome): void {
    const { prediction, worktree, finishedAt } = outcome.job;
    if (prediction.operation.kind !== 'check' || !worktree) return;
    const { durations } = this.#tracker.workspaceModel;
    const command = toCheckCommand(prediction.operation, worktree);
    this.#budget.recordOutcome(outcome, this.#effort);
    if (outcome.served && this.#options.simulatedJobs) durations.recordRealRun([command], outcome.ranMs);
    if (!outcome.served && persistentFailureReasons.has(outcome.failure.reason)) durations.recordFailure(command);
    else if (finishedAt !== undefined) durations.recordJobRun(command, outcome.ranMs);
  }

  #predictPendingChecks(): Prediction[] {
    const { durations } = this.#tracker.workspaceModel;
    return this.#pendingCalls.checks.flatMap((operation) => {
      const worktree = this.#tracker.findWorktree(operation.cwd);
      const command = worktree && toCheckCommand(operation, worktree);
      if (!command || durations.getUsableFraction(command) === 0) return [];
      const timing = durations.getTiming(command);
      return canHideLatency(timing)
        ? { operation, ...timing, probability: 1, rationale: 'the model has written the command' }
        : [];
    });
  }

  #predictLikelyChecks(worktree: string, { jobs, now }: SchedulerState): Prediction[] {
    if (this.#candidates.length === 0) return [];
    const { settings, useLowEffort } = this.#options;
    const { durations } = this.#tracker.workspaceModel;
    this.#effort = settings.checks.effort ?? (useLowEffort() ? 'low' : 'normal');
    const threshold = this.#budget.getThreshold(this.#effort);
    const rankedPredictions: { prediction: Prediction; gain: number }[] = [];
    for (const candidate of this.#candidates) {
      const { command, probability, rationale } = candidate;
      const operation = toWorktreeCheck(command, worktree);
      const job = jobs.find(({ key }) => key === getCacheKey(operation));
      if (!job && candidate.benefitCostRatio * maxConfidenceFactor < threshold) continue;
      const timing = durations.getTiming(command);
      const durationMs = timing.jobMs ?? timing.expectedMs;
      const confidenceFactor = (medianLeadTimeMs / durationMs) ** longRunDiscountExponent;
      const benefitCostRatio =
        candidate.benefitCostRatio * confidenceFactor * (job ? computeProgressFactor(job, durationMs, now) : 1);
      if (benefitCostRatio * durations.getUsableFraction(command) < threshold || !canHideLatency(timing)) continue;
      const gain =
        (job ? hysteresisFactor : 1) *
        ((benefitCostRatio - threshold) / (1 + benefitCostRatio)) *
        Math.min(durationMs, horizonMs);
      rankedPredictions.push({ prediction: { operation, ...timing, probability, rationale }, gain });
    }
    return rankedPredictions.sort((a, b) => b.gain - a.gain).map(({ prediction }) => prediction);
  }
}

/** Whether a job with the median lead time would finish before the real call would. */
function canHideLatency({ expectedMs, jobMs = expectedMs }: CheckTiming): boolean {
  return expectedMs >= minCheckDurationMs && jobMs - expectedMs < medianLeadTimeMs;
}

/** Returns a factor that favours a running job: its elapsed time is a sunk cost, and is hidden if the job is served. */
function computeProgressFactor({ startedAt }: Job, jobMs: number, now: number): number {
  const ranMs = now - startedAt;
  // An overdue job is assumed to need a further 30% of its elapsed time.
  return 1 + ranMs / Math.min(2 * horizonMs, Math.max(jobMs - ranMs, 0.3 * ranMs, 1));
}

/** Adjusts the threshold for checks from the time that this workspace's jobs have hidden and wasted. */
export class WasteBudget {
  readonly #modelState: ModelState;

  constructor(modelState: ModelState) {
    this.#modelState = modelState;
  }

  /** Returns the minimum benefit-cost ratio of a job. */
  getThreshold(effort: Effort): number {
    const { maxWasteRatio, baseThreshold } = wasteLimitsByEffort[effort];
    const [hiddenMs = 0, wastedMs = 0] = this.#modelState.get(wasteBudgetPrefix + effort) ?? [];
    const budgetUtilization = (wastedMs / maxWasteRatio + priorHiddenMs) / (Math.max(0, hiddenMs) + priorHiddenMs);
    // A job whose ratio is within the budget lowers the utilization, so the threshold never exceeds that ratio.
    const scale = Math.max(minThresholdScale, budgetUtilization ** thresholdExponent);
    return Math.min(1 / maxWasteRatio, baseThreshold * scale);
  }

  recordOutcome(outcome: JobOutcome, effort: Effort): void {
    this.#modelState.add(wasteBudgetPrefix + effort, outcome.served ? [outcome.hiddenMs, 0] : [0, outcome.ranMs]);
  }
}
