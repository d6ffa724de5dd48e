import { clients } from '../../src/clients/registry.ts';
import type { Observation, Predictor } from '../../src/engine/predictor.ts';
import { defaultSettings } from '../../src/engine/settings.ts';
import type { TrainingExample } from '../../src/predict/checks/calibration.ts';
import type { CheckModel, PriorTable } from '../../src/predict/checks/model.ts';
import { SessionTracker } from '../../src/predict/checks/session-tracker.ts';
import type { PredictorOptions } from '../../src/predict/predictors.ts';
import { SessionReader } from '../../src/replay/history/session-reader.ts';
import { Replay } from '../../src/replay/replay.ts';
import type { TraceSession } from '../../src/replay/trace-format.ts';
import { fitNetwork } from './fit.ts';
import { minePrior, type SignatureSequence } from './prefix-span.ts';

export interface TrainingData {
  sequences: SignatureSequence[];
  /** From timed sessions only. */
  examples: TrainingExample[];
}

/** Replays one project's `sessions` with a predictor that predicts nothing, and records what followed each context. */
export function collectTrainingData(sessions: readonly TraceSession[], prior: PriorTable): TrainingData {
  const trainingData: TrainingData = { sequences: [], examples: [] };
  let session: TraceSession;
  const replay = new Replay({
    settings: defaultSettings,
    policy: (options) => [createRecordingPredictor(options, prior, session, trainingData)],
  });
  for (session of sessions) replay.simulate(session);
  return trainingData;
}

function createRecordingPredictor(
  options: PredictorOptions,
  prior: PriorTable,
  session: TraceSession,
  trainingData: TrainingData,
): Predictor {
  const tracker = new SessionTracker(options, prior, (examples) => {
    if (session.timed) trainingData.examples.push(...examples);
  });
  /** The sequences since the last check or edit. */
  let unlabelledSequences: SignatureSequence[] = [];

  function observe(observation: Observation, now: number): void {
    if (observation.type === 'call-started') {
      if (tracker.changesCode(observation.call)) unlabelledSequences = [];
      const nextClass = observation.call.kind === 'shell' ? observation.call.checks[0]?.check.class : undefined;
      for (const sequence of nextClass ? unlabelledSequences.splice(0) : []) sequence.nextClass = nextClass;
      const latestSequence = trainingData.sequences.at(-1);
      if (nextClass && latestSequence?.nextClass) latestSequence.isImmediate = true;
    }
    const context = tracker.observe(observation, now)?.context;
    if (!context || context.isCheckRunning) return;
    const sequence = {
      project: session.workspace,
      recentSignatures: context.activity.recentSignatures,
      nextClass: undefined,
      isImmediate: false,
    };
    unlabelledSequences.push(sequence);
    trainingData.sequences.push(sequence);
  }

  return { observe, predict: () => [], onJobCompleted() {} };
}

/** The sessions of one trace file. */
export type TrainingProject = { name: string; sessions: TraceSession[] };

export async function readProject(path: string): Promise<TrainingProject> {
  const sessions: TraceSession[] = [];
  for await (const { session } of new SessionReader([path], clients).readSessions()) sessions.push(session);
  return { name: path.replace(/^.*[/\\]|\.jsonl.*$/g, ''), sessions };
}

export function collectSequences({ sessions }: TrainingProject): SignatureSequence[] {
  return collectTrainingData(sessions, {}).sequences;
}

/** Mines the prior table first, because its probabilities are among the network's features. */
export function trainModel(
  projects: readonly TrainingProject[],
  sequences = projects.flatMap(collectSequences),
): CheckModel {
  const prior = minePrior(sequences);
  const timedProjects = projects.filter(({ sessions }) => sessions.some(({ timed }) => timed));
  return {
    prior,
    network: fitNetwork(timedProjects.map(({ sessions }) => collectTrainingData(sessions, prior).examples)),
  };
}
