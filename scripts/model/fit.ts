import type { TrainingExample } from '../../src/predict/checks/calibration.ts';
import { dot, type Network, sigmoid } from '../../src/predict/checks/model.ts';
import { computeActivations, computeContextInputs, computeOutputs } from './forward-pass.ts';

const unitCount = 32;
const epochCount = 14;
const initialLearningRate = 0.01;
const weightDecay = 1e-3;
/** Most examples are negative, so each epoch samples only this fraction of the negative examples. */
const negativeSampleRate = 0.1;
/** Reduces the weight of large projects, so that no project dominates. */
const sizeDiscount = 0.2;

/** Fits a network to each project's examples by stochastic gradient descent. Deterministic. */
export function fitNetwork(projects: readonly (readonly TrainingExample[])[]): Network {
  const random = createSeededRandom(1);
  const createRandomWeights = (length = 0) => Array.from({ length }, () => (random() - 0.5) * 0.4);
  const sample = projects.find((examples) => examples.length > 0)?.[0]?.candidate;
  const network: Network = {
    units: Array.from({ length: unitCount }, () => ({
      bias: 0.1,
      moment: createRandomWeights(sample?.contextFeatures.length),
      command: createRandomWeights(sample?.commandFeatures.length),
      outputs: createRandomWeights(2),
    })),
    biases: [-2, -2],
  };
  const sumProjectSizes = (power: number) => projects.reduce((sum, { length }) => sum + length ** power, 0);
  for (let epoch = 0; epoch < epochCount; epoch++) {
    const sampledExamples = projects.flatMap((examples) => {
      const weight = (examples.length ** -sizeDiscount * sumProjectSizes(1)) / sumProjectSizes(1 - sizeDiscount);
      return examples
        .filter(({ isRequested }) => isRequested || random() < negativeSampleRate)
        .map((example) => ({ example, weight, order: random() }));
    });
    for (const [i, { example, weight }] of sampledExamples.sort((a, b) => a.order - b.order).entries()) {
      const learningRate = initialLearningRate * (1 - (epoch + i / sampledExamples.length) / epochCount);
      applyGradientStep(network, example, learningRate * weight);
      if (i % 64 === 0) applyWeightDecay(network, 64 * learningRate * weightDecay);
    }
  }
  // Subsampling the negative examples raised the odds by exactly the inverse of the sample rate.
  network.biases = network.biases.map((bias) => bias + Math.log(negativeSampleRate));
  return network;
}

/** Both outputs use logistic loss. Applying `sampleWeight` to the second makes its odds the benefit-cost ratio. */
function applyGradientStep(
  network: Network,
  { candidate, isRequested, sampleWeight }: TrainingExample,
  learningRate: number,
): void {
  const unitActivations = computeActivations(
    network,
    computeContextInputs(network, candidate.contextFeatures),
    candidate.commandFeatures,
  );
  const errors = computeOutputs(network, unitActivations).map(
    (output, k) => (sigmoid(output) - Number(isRequested)) * (k === 0 ? 1 : sampleWeight),
  );
  for (const [i, unit] of network.units.entries()) {
    if (!unitActivations[i]) continue;
    const step = -learningRate * dot(errors, unit.outputs);
    unit.bias += step;
    addScaledVector(unit.moment, candidate.contextFeatures, step);
    addScaledVector(unit.command, candidate.commandFeatures, step);
    addScaledVector(unit.outputs, errors, -learningRate * unitActivations[i]);
  }
  addScaledVector(network.biases, errors, -learningRate);
}

function applyWeightDecay({ units }: Network, decayRate: number): void {
  for (const weights of units.flatMap(({ moment: contextWeights, command, outputs }) => [
    contextWeights,
    command,
    outputs,
  ]))
    addScaledVector(weights, weights, -decayRate);
}

function addScaledVector(weights: number[], direction: readonly number[], step: number): void {
  for (let i = 0; i < weights.length; i++) weights[i] = (weights[i] as number) + step * (direction[i] as number);
}

/** Returns a Lehmer generator. */
export function createSeededRandom(seed: number): () => number {
  let state = seed;
  return () => {
    state = (state * 48271) % 0x7fffffff;
    return state / 0x7fffffff;
  };
}
