import type { ModelState } from '../model-state.ts';

/** The row of one model weight, with the weight's prior variance. */
interface WeightReference {
  modelState: ModelState;
  key: string;
  variance: number;
}

/** Precision stops growing at this value, so that a weight can always follow a change in behaviour. */
const maxPrecision = 60;
/** Features are correlated, so each weight converges faster than an independent weight would. */
const precisionRate = 2.5;
/** Only concurrent sessions that learned the same update sum to more. Each miss removes half of the excess. */
const maxLogOdds = 10;

/**
 * The probability of one outcome, by Bayesian logistic regression with a Gaussian for each weight. A row holds a weight
 * and its precision, so a new weight adapts within a few calls and a well-trained weight changes little.
 */
export class LogisticEstimate {
  readonly #weights: WeightReference[] = [];
  #priorLogOdds = 0;
  #changes: [weight: number, precision: number][] = [];

  /** Adds `logOdds` to the prior. */
  addPrior(logOdds: number): void {
    this.#priorLogOdds += logOdds;
  }

  /** Adds the weight stored under `key`, whose prior has mean zero and the given `variance`. */
  addWeight(modelState: ModelState, key: string, variance: number): void {
    this.#weights.push({ modelState, key, variance });
  }

  get probability(): number {
    const { mean, variance } = this.#sumWeights();
    return logistic(mean, 0.3 * variance);
  }

  /** Updates the weights, replacing the previous update. `sampleWeight` is below 1 for correlated labels. */
  train(label: boolean, sampleWeight = 1): void {
    for (const [index, [weight, precision]] of this.#changes.entries()) {
      const { modelState, key } = this.#weights[index] as WeightReference;
      if (modelState.get(key)) modelState.add(key, [-weight, -precision]);
    }
    const { mean, variance } = this.#sumWeights();
    const probability = logistic(mean, variance);
    const curvature = sampleWeight * probability * (1 - probability);
    // The curve is flat near certainty, where a step scaled by the local slope would let one miss erase a weight.
    // A miss therefore uses the steepest slope within one variance of the mean.
    const reachableProbability = !label && mean > 0 ? logistic(Math.max(0, mean - variance), 0) : probability;
    const slope = sampleWeight * reachableProbability * (1 - reachableProbability);
    const excess = label ? 0 : Math.max(0, mean - maxLogOdds) / variance;
    const stepSize = (sampleWeight * (Number(label) - probability)) / (1 + slope * variance) - excess / 2;
    this.#changes = this.#weights.map((reference) => {
      const precision = reference.modelState.get(reference.key)?.[1] ?? 0;
      const change: [number, number] = [
        stepSize * getPosteriorVariance(reference, precision),
        precision < maxPrecision ? precisionRate * curvature : 0,
      ];
      reference.modelState.add(reference.key, change);
      return change;
    });
  }

  #sumWeights(): { mean: number; variance: number } {
    let mean = this.#priorLogOdds;
    let variance = 0;
    for (const reference of this.#weights) {
      const row = reference.modelState.get(reference.key);
      mean += row?.[0] ?? 0;
      variance += getPosteriorVariance(reference, row?.[1] ?? 0);
    }
    return { mean, variance };
  }
}

export function logit(probability: number): number {
  return Math.log(probability / (1 - probability));
}

function getPosteriorVariance({ variance }: WeightReference, precision: number): number {
  return 1 / (1 / variance + Math.max(0, precision));
}

/** Returns the probability for Gaussian log-odds. A larger `variance` moves the result towards 0.5. */
function logistic(mean: number, variance: number): number {
  return 1 / (1 + Math.exp(-mean / Math.sqrt(1 + (Math.PI / 8) * variance)));
}
