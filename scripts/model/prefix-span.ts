import { type CheckClass, checkClasses } from '../../src/engine/operation.ts';
import { getClassProbabilities, type PriorTable } from '../../src/predict/checks/model.ts';
import type { CallSignature } from '../../src/predict/checks/signature.ts';

/** The signatures before a context, and the class of the next check if that check preceded another edit. */
export interface SignatureSequence {
  project: string;
  recentSignatures: readonly CallSignature[];
  nextClass: CheckClass | undefined;
  /** Whether that check was the next call. */
  isImmediate: boolean;
}

export interface MiningLimits {
  /** The minimum numbers of sequences and of projects in which a pattern must occur. */
  minSupport: number;
  minProjects: number;
  /** The minimum difference, in at least one probability, from the shorter pattern that would otherwise match. */
  minDifference: number;
}

const defaultMiningLimits: MiningLimits = { minSupport: 40, minProjects: 3, minDifference: 0.05 };
/** The pseudo-count that smooths a pattern's probabilities towards those of its parent. */
const parentWeight = 20;

/**
 * Grows patterns as PrefixSpan does, one frequent item at a time within the sequences that still match. Patterns have
 * no gaps and grow backwards from the latest signature, so that the longest match is unique.
 */
export function minePrior(sequences: readonly SignatureSequence[], limits = defaultMiningLimits): PriorTable {
  const table: Record<string, number[]> = {};

  function growPattern(
    pattern: readonly CallSignature[],
    projected: readonly SignatureSequence[],
    fallback?: number[],
  ): void {
    const probabilities = computeClassProbabilities(projected, fallback);
    const isInformative =
      !fallback ||
      probabilities.some((probability, i) => Math.abs(probability - (fallback[i] ?? 0)) >= limits.minDifference);
    if (isInformative) table[pattern.join(' ')] = probabilities;
    for (const [item, matching] of projectSequences(projected, pattern.length)) {
      const isFrequent =
        matching.length >= limits.minSupport &&
        new Set(matching.map((sequence) => sequence.project)).size >= limits.minProjects;
      if (isFrequent) growPattern([item, ...pattern], matching, isInformative ? probabilities : fallback);
    }
  }

  growPattern([], sequences);
  return table;
}

/** Groups `sequences` by the signature that precedes their last `length` signatures. */
function projectSequences(
  sequences: readonly SignatureSequence[],
  length: number,
): [CallSignature, SignatureSequence[]][] {
  const groups = new Map<CallSignature, SignatureSequence[]>();
  for (const sequence of sequences) {
    const item = sequence.recentSignatures.at(-1 - length);
    if (item === undefined) continue;
    groups.getOrInsert(item, []).push(sequence);
  }
  return [...groups].sort(([a], [b]) => (a < b ? -1 : 1));
}

function computeClassProbabilities(
  sequences: readonly SignatureSequence[],
  parent: readonly number[] | undefined,
): number[] {
  const weight = parent ? parentWeight : 0;
  return checkClasses.map((checkClass, i) => {
    const hitCount = sequences.filter(({ nextClass }) => nextClass === checkClass).length;
    return +((hitCount + weight * (parent?.[i] ?? 0)) / Math.max(1, sequences.length + weight)).toFixed(3);
  });
}

/** Counts the checks whose class was ranked first, or among the first two, one call before they ran. */
export interface Recall {
  checkCount: number;
  top1: number;
  top2: number;
  /** The hits of a baseline that always predicts `test`. */
  alwaysTest: number;
}

export function computeRecall(table: PriorTable, sequences: readonly SignatureSequence[]): Recall {
  const recall: Recall = { checkCount: 0, top1: 0, top2: 0, alwaysTest: 0 };
  for (const { recentSignatures, nextClass, isImmediate } of sequences) {
    if (!isImmediate) continue;
    const probabilities = getClassProbabilities(table, recentSignatures);
    const rank = checkClasses.toSorted((a, b) => probabilities[b] - probabilities[a]).indexOf(nextClass as CheckClass);
    recall.checkCount++;
    recall.top1 += Number(rank < 1);
    recall.top2 += Number(rank < 2);
    recall.alwaysTest += Number(nextClass === 'test');
  }
  return recall;
}
