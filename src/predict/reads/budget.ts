import type { Effort } from '../../engine/settings.ts';
import { hashText } from '../../util/hash.ts';
import type { ModelState } from '../model-state.ts';

/**
 * `threshold` is the initial minimum probability of a prefetch. The threshold falls towards `minThreshold` while the
 * wasted fraction is below `minWaste`, rises while the fraction is above `maxWaste`, and otherwise reverts.
 */
const prefetchLimitsByEffort: Record<
  Effort,
  { threshold: number; minThreshold: number; minWaste: number; maxWaste: number }
> = {
  low: { threshold: 0.82, minThreshold: 0.55, minWaste: 0.05, maxWaste: 0.15 },
  normal: { threshold: 0.7, minThreshold: 0.28, minWaste: 0.3, maxWaste: 0.33 },
  high: { threshold: 0.35, minThreshold: 0.1, minWaste: 0.4, maxWaste: 0.55 },
};
/** Frozen: the prefix of a stored row key. */
const prefetchBudgetPrefix = 'read budget\t';
const controllerGain = 0.06;
/** A smaller offset is ignored: a few outcomes are less informative than a prediction's probability. */
const offsetDeadBand = 0.08;
/** A prediction with at least this probability passes regardless of the measured waste. */
const maxThreshold = 0.9;

/** Adjusts the probability threshold of one server in one workspace from the measured waste. */
export class PrefetchBudget {
  readonly #workspace: ModelState;
  readonly #key: string;
  readonly #limits: (typeof prefetchLimitsByEffort)[Effort];

  constructor(workspace: ModelState, identity: string, effort: Effort) {
    this.#workspace = workspace;
    this.#key = `${prefetchBudgetPrefix}${hashText(identity)}\t${effort}`;
    this.#limits = prefetchLimitsByEffort[effort];
  }

  get threshold(): number {
    const offset = this.#clampOffset(this.#offset);
    return this.#limits.threshold + Math.sign(offset) * Math.max(0, Math.abs(offset) - offsetDeadBand);
  }

  recordOutcome(served: boolean): void {
    const offset = this.#offset;
    const excessWaste = Number(!served) - (offset > 0 ? this.#limits.maxWaste : this.#limits.minWaste);
    this.#workspace.add(this.#key, [this.#clampOffset(offset + controllerGain * excessWaste) - offset]);
  }

  /** Counts a prediction that only the raised threshold suppressed as a prefetch, so that the threshold can recover. */
  recordCounterfactual(probability: number, served: boolean): void {
    if (probability >= this.#limits.threshold && probability < this.threshold) this.recordOutcome(served);
  }

  get #offset(): number {
    return this.#workspace.get(this.#key)?.[0] ?? 0;
  }

  #clampOffset(offset: number): number {
    const { threshold, minThreshold } = this.#limits;
    const minOffset = minThreshold - threshold - offsetDeadBand;
    return Math.min(maxThreshold - threshold + offsetDeadBand, Math.max(minOffset, offset));
  }
}
