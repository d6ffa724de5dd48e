import { checkLifetimeMs } from '../../engine/timing.ts';
import { computeShortHash } from '../../util/hash.ts';
import type { ModelState } from '../model-state.ts';
import type { CommandStats } from './features.ts';
import { dot, type Network, sigmoid } from './model.ts';

/** The model's input for one command in one context. */
export interface CheckCandidate {
  stats: CommandStats;
  contextFeatures: readonly number[];
  commandFeatures: readonly number[];
  /** The calibrated model output, set when the candidate is scored. */
  logBenefitCostRatio: number;
}

/** The result of running a candidate until the next context, whether or not a job started. */
export interface TrainingExample {
  candidate: CheckCandidate;
  isRequested: boolean;
  /** Proportional to the latency hidden if the command was requested, and otherwise to the time wasted. */
  sampleWeight: number;
}

interface CheckRequest {
  requestedAt: number;
  durationMs?: number;
}

interface PendingContext {
  observedAt: number;
  candidates: readonly CheckCandidate[];
  requests: Map<string, CheckRequest>;
}

const maxPendingContexts = 60;
/** The weight of run time that a later start would also have hidden. Such time is not waste, and frees a slot. */
const earlyStartFactor = 0.25;
/** A sample weight of 1 is about one typical check. The maximum keeps one long check from outweighing hundreds. */
const unitSampleWeightMs = 5000;
const maxSampleWeightMs = 40_000;
const calibrationLearningRate = 0.03;
/** A smaller error, which most examples have, would barely change the weights. */
const minGradientError = 0.001;
/** AdaGrad's initial sum of squared gradients, which limits the effect of the first examples. */
const initialAccumulator = 20;
/** Frozen: parts of stored row keys. */
const calibrationKeyParts = { prefix: 'correction ', accumulatorSuffix: ' squares' };

/** Buffers the contexts since the last edit until the subsequent checks are known, then emits examples. */
export class ExampleCollector {
  readonly #onExamples: (examples: TrainingExample[]) => void;
  readonly #pendingContexts: PendingContext[] = [];

  constructor(onExamples: (examples: TrainingExample[]) => void) {
    this.#onExamples = onExamples;
  }

  addContext(candidates: readonly CheckCandidate[], now: number): void {
    if (candidates.length > 0) this.#pendingContexts.push({ observedAt: now, candidates, requests: new Map() });
    if (this.#pendingContexts.length > maxPendingContexts) this.#emitExamples(1, now);
  }

  recordRequest(commandId: string, now: number): void {
    const request = { requestedAt: now };
    for (const { requests } of this.#pendingContexts) if (!requests.has(commandId)) requests.set(commandId, request);
  }

  recordDuration(commandId: string, durationMs: number): void {
    for (const request of this.#pendingContexts.flatMap(({ requests }) => requests.get(commandId) ?? []))
      request.durationMs ??= durationMs;
  }

  endEditInterval(now: number): void {
    if (this.#pendingContexts.length > 0) this.#emitExamples(this.#pendingContexts.length, now);
  }

  #emitExamples(count: number, now: number): void {
    const examples: TrainingExample[] = [];
    for (const [i, { observedAt, candidates, requests }] of this.#pendingContexts.slice(0, count).entries()) {
      const nextObservedAt = this.#pendingContexts[i + 1]?.observedAt ?? now;
      for (const candidate of candidates) {
        const { command, expectedMs } = candidate.stats;
        const request = requests.get(command.id);
        const isRequested = request !== undefined && request.requestedAt - observedAt <= checkLifetimeMs + expectedMs;
        const weightMs = isRequested
          ? computeBenefitMs(
              request.durationMs ?? expectedMs,
              request.requestedAt - observedAt,
              nextObservedAt - observedAt,
            )
          : Math.min(expectedMs, nextObservedAt - observedAt);
        const sampleWeight = Math.min(weightMs, maxSampleWeightMs) / unitSampleWeightMs;
        examples.push({ candidate, isRequested, sampleWeight });
      }
    }
    this.#pendingContexts.splice(0, count);
    this.#onExamples(examples);
  }
}

/** Returns the benefit of starting a run of `durationMs` now instead of `stepMs` later, if requested after `leadMs`. */
function computeBenefitMs(durationMs: number, leadMs: number, stepMs: number): number {
  const hiddenMs = Math.min(durationMs, leadMs) - Math.min(durationMs, Math.max(0, leadMs - stepMs));
  return hiddenMs + earlyStartFactor * (Math.min(durationMs, leadMs, stepMs) - hiddenMs);
}

/**
 * The difference between this workspace and the network's output: a linear term in the log-odds, learned online with
 * AdaGrad. The rows are sums, so concurrent sessions merge, and decay returns to the uncalibrated network.
 */
export class OnlineCalibrator {
  readonly #modelState: ModelState;
  readonly #key: string;

  constructor(modelState: ModelState, network: Network) {
    this.#modelState = modelState;
    // The weights are valid only for this network.
    this.#key = calibrationKeyParts.prefix + computeShortHash(String(network.biases));
  }

  /** One row holds all weights: the bias, then the context weights, then the command weights. */
  getContextOffset(features: readonly number[]): number {
    const weights = this.#modelState.get(this.#key);
    return weights ? (weights[0] ?? 0) + dot(features, weights, 1) : 0;
  }

  getCommandOffset({ contextFeatures, commandFeatures }: CheckCandidate): number {
    const weights = this.#modelState.get(this.#key);
    return weights ? dot(commandFeatures, weights, 1 + contextFeatures.length) : 0;
  }

  train(examples: readonly TrainingExample[]): void {
    const firstCandidate = examples[0]?.candidate;
    if (!firstCandidate) return;
    const commandOffset = 1 + firstCandidate.contextFeatures.length;
    const gradient = new Float64Array(commandOffset + firstCandidate.commandFeatures.length);
    let contextError = 0;
    for (const [i, { candidate, isRequested, sampleWeight }] of examples.entries()) {
      const error = (sigmoid(candidate.logBenefitCostRatio) - Number(isRequested)) * sampleWeight;
      if (Math.abs(error) > minGradientError)
        addScaledFeatures(gradient, commandOffset, candidate.commandFeatures, error);
      contextError += error;
      if (examples[i + 1]?.candidate.contextFeatures === candidate.contextFeatures) continue;
      addScaledFeatures(gradient, 0, [1], contextError);
      addScaledFeatures(gradient, 1, candidate.contextFeatures, contextError);
      contextError = 0;
    }
    const slopes = Array.from(gradient);
    const accumulatorKey = this.#key + calibrationKeyParts.accumulatorSuffix;
    const squaredSlopes = slopes.map((slope) => slope ** 2);
    this.#modelState.add(accumulatorKey, squaredSlopes);
    const squaredGradientSums = this.#modelState.get(accumulatorKey) ?? [];
    const computeUpdate = (slope: number, i: number) =>
      (-calibrationLearningRate * slope) / Math.sqrt(initialAccumulator + (squaredGradientSums[i] ?? 0));
    this.#modelState.add(this.#key, slopes.map(computeUpdate));
  }
}

function addScaledFeatures(sums: Float64Array, offset: number, features: readonly number[], factor: number): void {
  for (let i = 0; i < features.length; i++)
    sums[offset + i] = (sums[offset + i] as number) + factor * (features[i] as number);
}
