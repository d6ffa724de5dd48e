import { changesCode, getChangedPaths, hasExternalEffects, type InvalidationContext, isWrite } from './invalidation.ts';
import type { Capabilities, Prediction } from './job.ts';
import type { LiveJob } from './job-state.ts';
import { type CacheKey, type Call, getCacheKey, listOperations, type Operation } from './operation.ts';

export const defaultMaxConcurrentChecks = 2;

/** A call of the agent that has started and not finished. */
export interface OpenCall {
  call: Call;
  turn: string | undefined;
  startedAt: number;
  /** The operations that have been looked up, and those that were served. */
  lookedUp: Set<CacheKey>;
  served: Set<CacheKey>;
  /** The client has returned from the call, and the command is still running. */
  isBackground?: boolean;
}

/**
 * Returns the checks that should be running. `predictions` are unfinished, best first. A job in `calledKeys` continues
 * whatever its rank. A joined job replaces the agent's command, and does not count towards `maxConcurrentChecks`.
 */
export function selectChecks(
  predictions: readonly Prediction[],
  runningJobs: readonly LiveJob[],
  calledKeys: ReadonlySet<CacheKey>,
  maxConcurrentChecks: number,
  writesDirectly: (operation: Operation) => boolean,
): Map<CacheKey, Prediction> {
  const isJoined = ({ state }: LiveJob) => state.name === 'joined';
  const retainedJobs = runningJobs.filter((job) => isJoined(job) || calledKeys.has(job.key));
  const selectedPredictions = new Map(retainedJobs.map((job) => [job.key, job.prediction]));
  const capacity = maxConcurrentChecks + runningJobs.filter(isJoined).length;
  for (const prediction of predictions) {
    if (selectedPredictions.size >= capacity) break;
    // Two jobs with direct writes could collide.
    if (
      writesDirectly(prediction.operation) &&
      selectedPredictions.values().some(({ operation }) => writesDirectly(operation))
    )
      continue;
    selectedPredictions.set(getCacheKey(prediction.operation), prediction);
  }
  return selectedPredictions;
}

/** Whether a job for `operation` would duplicate, collide with or be invalidated by the open call. */
export function blocksJob(
  { call, lookedUp, isBackground }: OpenCall,
  operation: Operation,
  { writes }: Capabilities,
  { findServer, findWorktree }: InvalidationContext,
): boolean {
  const key = getCacheKey(operation);
  // Later checks of a line may run concurrently with the first.
  const [firstOperation] = listOperations(call);
  const isDuplicate = lookedUp.has(key) || (firstOperation !== undefined && getCacheKey(firstOperation) === key);
  // A background command may never exit. An isolated job cannot collide with the command, and a lookup validates the
  // job's files against the command's writes. Jobs with direct writes have no such validation, so they wait.
  if (isBackground && call.kind === 'shell' && operation.kind === 'check' && writes !== 'direct')
    return isDuplicate && call.leadingCheckCount === undefined;
  if (isDuplicate) return true;
  // A subagent's calls are reported individually.
  if (call.kind === 'subagent') return false;
  if (operation.kind === 'read') {
    // A background command blocks only the reads whose responses its file changes can affect.
    if (isWrite(call) && !isBackground) return true;
    return getChangedPaths(call).length > 0 && findServer(operation.server)?.location === 'local';
  }
  if (writes === 'direct' && hasExternalEffects(call, findWorktree)) return true;
  return changesCode(call, findWorktree(operation.cwd), findWorktree);
}
