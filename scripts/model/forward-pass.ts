// The forward pass for training, during which the weights change. Sessions use `NetworkScorer`.
import type { HiddenUnit, Network } from '../../src/predict/checks/model.ts';

/** Most features are zero, so the others are gathered into these buffers once and reused by every unit. */
const nonZeroIndices = new Int32Array(256);
const nonZeroValues = new Float64Array(256);

/** Returns each unit's input from the context `features`, which all commands share. */
export function computeContextInputs({ units }: Network, features: readonly number[]): number[] {
  const nonZeroCount = gatherNonZeroFeatures(features);
  return units.map(({ bias, moment: contextWeights }) => bias + computeSparseDot(contextWeights, nonZeroCount));
}

export function computeActivations(
  { units }: Network,
  inputs: readonly number[],
  features: readonly number[],
): number[] {
  const nonZeroCount = gatherNonZeroFeatures(features);
  return units.map(({ command }, i) => Math.max(0, (inputs[i] as number) + computeSparseDot(command, nonZeroCount)));
}

function gatherNonZeroFeatures(features: readonly number[]): number {
  let nonZeroCount = 0;
  for (let i = 0; i < features.length; i++) {
    if (features[i] === 0) continue;
    nonZeroIndices[nonZeroCount] = i;
    nonZeroValues[nonZeroCount++] = features[i] as number;
  }
  return nonZeroCount;
}

function computeSparseDot(weights: readonly number[], nonZeroCount: number): number {
  let sum = 0;
  for (let i = 0; i < nonZeroCount; i++)
    sum += (nonZeroValues[i] as number) * (weights[nonZeroIndices[i] as number] as number);
  return sum;
}

export function computeOutputs({ units, biases }: Network, activations: readonly number[]): [number, number] {
  let [logOdds = 0, logBenefitCostRatio = 0] = biases;
  for (let i = 0; i < units.length; i++) {
    const { outputs } = units[i] as HiddenUnit;
    logOdds += (outputs[0] as number) * (activations[i] as number);
    logBenefitCostRatio += (outputs[1] as number) * (activations[i] as number);
  }
  return [logOdds, logBenefitCostRatio];
}
