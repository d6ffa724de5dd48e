import type { Check, Operation } from '../engine/operation.ts';
import type { Predictor } from '../engine/predictor.ts';
import type { Settings } from '../engine/settings.ts';
import { CheckPredictor } from './checks/check-predictor.ts';
import type { ModelState } from './model-state.ts';
import { ReadPredictor } from './reads/read-predictor.ts';

export interface PredictorOptions {
  settings: Settings;
  /** The model state of this workspace's checks. */
  workspace: ModelState;
  /** Receives the read predictor's workspace rows. Defaults to `workspace`. */
  readWorkspace?: ModelState;
  /** Returns the model state of a server's reads. */
  getServerModelState(serverIdentity: string): ModelState;
  /** Returns the checks from the project's manifests and the user's pins, the default of each class first. */
  listProjectChecks(cwd: string): Check[];
  /** Whether an unset effort means `low`: on battery, or when checks run in place. */
  useLowEffort(kind: Operation['kind']): boolean;
  /** Returns the worktree that contains `path`. All worktrees of a workspace share one model state. */
  findWorktree(path: string): string | undefined;
  /** Receives job statistics while learning from history: a simulated job is no proof of isolation. */
  simulatedJobs?: ModelState;
}

/** Creates the predictors of one agent session, live or replayed. */
export function createPredictors(options: PredictorOptions): Predictor[] {
  const { settings, useLowEffort, readWorkspace = options.workspace } = options;
  const readPredictor = new ReadPredictor({
    ...options,
    workspace: readWorkspace,
    useLowEffort: () => useLowEffort('read'),
  });
  if (!settings.checks.enabled) return [readPredictor];
  return [new CheckPredictor({ ...options, useLowEffort: () => useLowEffort('check') }), readPredictor];
}
