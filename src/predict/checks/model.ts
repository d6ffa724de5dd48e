import type { CheckClass } from '../../engine/operation.ts';
import network from './network.json' with { type: 'json' };
import prior from './prior.json' with { type: 'json' };
import type { CallSignature } from './signature.ts';

/** A neural network with one hidden layer. Frozen: network.json stores the keys of this type and `HiddenUnit`. */
export interface Network {
  units: readonly HiddenUnit[];
  /** The biases of the outputs, in the order of `HiddenUnit.outputs`. */
  biases: number[];
}

export interface HiddenUnit {
  bias: number;
  /** The weights of the context features. */
  moment: number[];
  command: number[];
  /** The unit's weights in the log-odds that the command is requested in time, and in the log benefit-cost ratio. */
  outputs: number[];
}

/**
 * Maps recent signatures, oldest first and joined by spaces, to the probability of each class that a check of that
 * class is the next check and precedes another edit. The empty pattern matches any sequence.
 */
export type PriorTable = Readonly<Record<string, readonly number[]>>;

const maxPatternLength = 4;

/** Appends `signature` unless it equals the last signature, so that a pattern covers more calls. */
export function appendSignature(
  signatures: readonly CallSignature[],
  signature: CallSignature,
): readonly CallSignature[] {
  return signatures.at(-1) === signature ? signatures : [...signatures.slice(1 - maxPatternLength), signature];
}

/** Returns the probabilities of the longest pattern in `table` that matches `signatures`. */
export function getClassProbabilities(
  table: PriorTable,
  signatures: readonly CallSignature[],
): Record<CheckClass, number> {
  let row = table[''];
  let pattern = '';
  for (const signature of signatures.toReversed()) {
    pattern = pattern ? `${signature} ${pattern}` : signature;
    row = table[pattern] ?? row;
  }
  const [test = 0, lint = 0, typecheck = 0, build = 0] = row ?? [];
  return { test, lint, typecheck, build };
}

/** The pretrained model of coding agents, independent of any workspace. */
export interface CheckModel {
  prior: PriorTable;
  network: Network;
}

/** Written by `npm run model`. */
export const shippedModel: CheckModel = { prior: prior.table, network };

const scorersByNetwork = new WeakMap<Network, NetworkScorer>();

/**
 * Evaluates a network with fixed weights. The commands of one context differ in few features, so each evaluation
 * applies only the features that differ from the previous command.
 */
export class NetworkScorer {
  readonly #network: Network;
  /** For each feature, its weight in every unit. */
  readonly #contextWeights: Float64Array[];
  readonly #commandWeights: Float64Array[];
  readonly #oddsWeights: Float64Array;
  readonly #ratioWeights: Float64Array;
  readonly #biases: Float64Array;
  readonly #inputs: Float64Array;
  /** The command features that `#inputs` currently includes. */
  readonly #appliedFeatures: Float64Array;

  static getInstance(network: Network): NetworkScorer {
    return scorersByNetwork.getOrInsertComputed(network, () => new NetworkScorer(network));
  }

  private constructor(network: Network) {
    const { units } = network;
    const getColumn = (part: 'moment' | 'command' | 'outputs', i: number) =>
      Float64Array.from(units, (unit) => unit[part][i] ?? 0);
    this.#network = network;
    this.#contextWeights = units[0]?.moment.map((_, i) => getColumn('moment', i)) ?? [];
    this.#commandWeights = units[0]?.command.map((_, i) => getColumn('command', i)) ?? [];
    this.#oddsWeights = getColumn('outputs', 0);
    this.#ratioWeights = getColumn('outputs', 1);
    this.#biases = Float64Array.from(units, ({ bias }) => bias);
    this.#inputs = new Float64Array(units.length);
    this.#appliedFeatures = new Float64Array(this.#commandWeights.length);
  }

  /** Sets the context `features` for the following calls of `scoreCommand`. */
  setContext(features: readonly number[]): void {
    this.#inputs.set(this.#biases);
    this.#appliedFeatures.fill(0);
    for (let i = 0; i < features.length; i++) {
      if (features[i] !== 0) addScaled(this.#inputs, this.#contextWeights[i] as Float64Array, features[i] as number);
    }
  }

  /** Returns the log-odds of a request and the log benefit-cost ratio for a command's `features`. */
  scoreCommand(features: readonly number[]): [number, number] {
    const inputs = this.#inputs;
    const appliedFeatures = this.#appliedFeatures;
    for (let i = 0; i < features.length; i++) {
      const delta = (features[i] as number) - (appliedFeatures[i] as number);
      if (delta === 0) continue;
      addScaled(inputs, this.#commandWeights[i] as Float64Array, delta);
      appliedFeatures[i] = features[i] as number;
    }
    let logOdds = this.#network.biases[0] as number;
    let logBenefitCostRatio = this.#network.biases[1] as number;
    for (let i = 0; i < inputs.length; i++) {
      const input = inputs[i] as number;
      if (input <= 0) continue;
      logOdds += input * (this.#oddsWeights[i] as number);
      logBenefitCostRatio += input * (this.#ratioWeights[i] as number);
    }
    return [logOdds, logBenefitCostRatio];
  }
}

function addScaled(sums: Float64Array, weights: Float64Array, factor: number): void {
  for (let i = 0; i < sums.length; i++) sums[i] = (sums[i] as number) + factor * (weights[i] as number);
}

export function sigmoid(logOdds: number): number {
  return 1 / (1 + Math.exp(-logOdds));
}

export function dot(features: readonly number[], weights: readonly number[], weightOffset = 0): number {
  let sum = 0;
  for (let i = 0; i < features.length; i++) sum += (features[i] as number) * (weights[weightOffset + i] ?? 0);
  return sum;
}
