// Replaces src/predict/predictors.ts in the build for the Spex arm. See spex-build.ts.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { getStateDirectory } from '../../src/config/paths.ts';
import type { Observation, Predictor } from '../../src/engine/predictor.ts';
import type { PredictorOptions } from '../../src/predict/predictors.ts';
import { SpexPolicy } from '../../src/replay/policies.ts';

/** In the state directory: the check calls of the history, from which the policy takes the most frequent commands. */
export const spexHistoryName = 'spex-history.json';

export function createPredictors({ workspace, settings }: PredictorOptions): Predictor[] {
  const policy = new SpexPolicy(workspace);
  const history: Observation[] = JSON.parse(readFileSync(join(getStateDirectory(settings), spexHistoryName), 'utf8'));
  for (const observation of history) policy.observe({ ...observation, served: new Set() } as Observation);
  return [policy];
}
