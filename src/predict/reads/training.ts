import { type CacheKey, getCacheKey, type McpRead } from '../../engine/operation.ts';
import type { ScoredRead, TemplateCandidate } from './candidates.ts';
import { getReadId } from './history.ts';
import type { LogisticEstimate } from './logistic-estimate.ts';

/** A read that may be worth prefetching, whether or not a job starts. */
export interface PrefetchCandidate {
  read: McpRead;
  estimate: LogisticEstimate;
  probability: number;
  /** 1 if the read would be requested next, 2 if after one other read of its list, and so on. */
  listDistance: number;
  rationale: string;
  /** The time after which a prefetched result could no longer be served. */
  expiresAt: number;
}

/** An unused candidate at or below this probability would barely change the weights. */
const minTrainingProbability = 0.02;

/**
 * Trains the template candidates that preceded one step on that step's reads. For a list that the step started, the
 * reads of later steps may count too, because prefetching all of them at once would have wasted nothing.
 */
export class StepTrainer {
  readonly #templateCandidates: readonly TemplateCandidate[];
  readonly #requestedIds = new Set<number>();
  readonly #laterRequestedIds = new Set<number>();
  readonly #labels = new Map<LogisticEstimate, boolean>();

  constructor(templateCandidates: readonly TemplateCandidate[]) {
    this.#templateCandidates = templateCandidates;
  }

  recordRead(read: McpRead): void {
    this.#requestedIds.add(getReadId(read));
  }

  recordLaterRead(read: McpRead): void {
    this.#laterRequestedIds.add(getReadId(read));
  }

  /** Trains on the reads recorded so far. A later call replaces the labels that have changed. */
  train(): void {
    const isRequested = ({ candidate }: ScoredRead) => this.#requestedIds.has(candidate.id);
    for (const { scoredReads, estimate, probability } of this.#templateCandidates) {
      const isUsed = scoredReads.some(isRequested);
      if (isUsed || probability > minTrainingProbability) this.#trainEstimate(estimate, isUsed, 1);
      for (const scoredRead of isUsed ? scoredReads : []) {
        const isSelected = isRequested(scoredRead) || this.#laterRequestedIds.has(scoredRead.candidate.id);
        if (scoredRead.estimate) this.#trainEstimate(scoredRead.estimate, isSelected, scoredReads.length ** -0.2);
      }
    }
  }

  #trainEstimate(estimate: LogisticEstimate, label: boolean, sampleWeight: number): void {
    if (this.#labels.get(estimate) === label) return;
    this.#labels.set(estimate, label);
    estimate.train(label, sampleWeight);
  }
}

/** Trains each candidate, prefetched or not, on whether its job would have been served. */
export class ServeTrainer {
  readonly #pendingCandidates = new Map<CacheKey, PrefetchCandidate>();
  readonly #onOutcome: (candidate: PrefetchCandidate, served: boolean) => void;

  constructor(onOutcome: (candidate: PrefetchCandidate, served: boolean) => void) {
    this.#onOutcome = onOutcome;
  }

  addCandidates(candidates: readonly PrefetchCandidate[], now: number): void {
    for (const [key, { expiresAt }] of this.#pendingCandidates)
      if (expiresAt < now) this.#completeCandidate(key, false);
    for (const candidate of candidates) {
      const key = getCacheKey(candidate.read);
      // The training example is the estimate at which a job would have started.
      if (candidate.probability > (this.#pendingCandidates.get(key)?.probability ?? 0) + 0.1)
        this.#pendingCandidates.set(key, candidate);
    }
  }

  /** Records that a real call requested `read` at `requestedAt`. */
  recordRequest(read: McpRead, requestedAt: number): void {
    const key = getCacheKey(read);
    this.#completeCandidate(key, requestedAt <= (this.#pendingCandidates.get(key)?.expiresAt ?? 0));
  }

  /** Labels every pending candidate as not served, after an invalidation. */
  discardAll(): void {
    for (const key of this.#pendingCandidates.keys()) this.#completeCandidate(key, false);
  }

  #completeCandidate(key: CacheKey, served: boolean): void {
    const candidate = this.#pendingCandidates.get(key);
    if (!candidate) return;
    candidate.estimate.train(served, 0.8);
    this.#onOutcome(candidate, served);
    this.#pendingCandidates.delete(key);
  }
}
