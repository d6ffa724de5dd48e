import { expect, it } from 'vitest';
import { computeActivations, computeContextInputs, computeOutputs } from '../../scripts/model/forward-pass.ts';
import { computeRecall, minePrior, type SignatureSequence } from '../../scripts/model/prefix-span.ts';
import { collectTrainingData, trainModel } from '../../scripts/model/train.ts';
import { NetworkScorer, shippedModel, sigmoid } from '../../src/predict/checks/model.ts';
import { generateSessions } from '../replay/generated.ts';

function createSequences(
  sequenceCount: number,
  projects: number,
  recentSignatures: SignatureSequence['recentSignatures'],
  nextClass: SignatureSequence['nextClass'],
): SignatureSequence[] {
  return Array.from({ length: sequenceCount }, (_, i) => ({
    project: String(i % projects),
    recentSignatures,
    nextClass,
    isImmediate: true,
  }));
}

it('mines the patterns that are frequent, informative and present in several projects', () => {
  const sequences = [
    ...createSequences(200, 4, ['test-failed', 'edit'], 'test'),
    ...createSequences(100, 4, ['lint-failed', 'edit'], 'lint'),
    ...createSequences(10, 4, ['build-failed', 'edit'], 'build'),
    ...createSequences(100, 1, ['typecheck-failed', 'edit'], 'typecheck'),
  ];
  const table = minePrior(sequences);
  expect(Object.keys(table)).toEqual(['', 'lint-failed edit', 'test-failed edit']);
  expect(computeRecall(table, sequences)).toEqual({ checkCount: 410, top1: 300, top2: 300, alwaysTest: 200 });
});

it('ships a network that was trained on the current features', () => {
  const candidate = collectTrainingData(generateSessions(1, 1, 60), {}).examples[0]?.candidate;
  const [unit] = shippedModel.network.units;
  expect([unit?.moment.length, unit?.command.length]).toEqual([
    candidate?.contextFeatures.length,
    candidate?.commandFeatures.length,
  ]);
});

it('scores commands the same as the training forward pass', () => {
  const { network } = shippedModel;
  const scorer = NetworkScorer.getInstance(network);
  const candidates = collectTrainingData(generateSessions(1, 1, 60), {}).examples.map(({ candidate }) => candidate);
  expect(candidates.length).toBeGreaterThan(20);
  for (const [i, { contextFeatures, commandFeatures }] of candidates.entries()) {
    if (contextFeatures !== candidates[i - 1]?.contextFeatures) scorer.setContext(contextFeatures);
    const outputs = computeOutputs(
      network,
      computeActivations(network, computeContextInputs(network, contextFeatures), commandFeatures),
    );
    expect(scorer.scoreCommand(commandFeatures)).toEqual(outputs.map((output) => expect.closeTo(output, 9)));
  }
});

it('deterministically trains a model that separates requested from unrequested checks in held-out sessions', () => {
  const projects = [{ name: 'shop', sessions: generateSessions(1, 8, 100) }];
  const { prior, network } = trainModel(projects);
  expect(trainModel(projects)).toEqual({ prior, network });
  const { examples } = collectTrainingData(generateSessions(2, 3, 100), prior);
  const [requestedMean = 0, unrequestedMean = 0] = [true, false].map((expectedLabel) => {
    const probabilities = examples
      .filter(({ isRequested }) => isRequested === expectedLabel)
      .map(({ candidate }) =>
        computeActivations(
          network,
          computeContextInputs(network, candidate.contextFeatures),
          candidate.commandFeatures,
        ),
      )
      .map((activations) => sigmoid(computeOutputs(network, activations)[0]));
    return probabilities.reduce((sum, probability) => sum + probability) / probabilities.length;
  });
  expect(requestedMean).toBeGreaterThan(3 * unrequestedMean);
});
