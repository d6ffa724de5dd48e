import { getChangedPaths } from '../engine/invalidation.ts';
import type { JobOutcome, Prediction } from '../engine/job.ts';
import {
  type CacheKey,
  type Check,
  checkClasses,
  getCacheKey,
  type Json,
  type JsonObject,
  type McpRead,
  toMcpRead,
} from '../engine/operation.ts';
import type { Observation, Predictor } from '../engine/predictor.ts';
import type { ModelState } from '../predict/model-state.ts';
import { createPredictors, type PredictorOptions } from '../predict/predictors.ts';
import { parseResult } from '../predict/reads/rules.ts';

type CheckCounters = Map<CacheKey, { check: Check; runCount: number; ms: number }>;

/** Separate from the workspace's `ModelState`, so that a baseline's state is never saved. */
const countersByWorkspace = new WeakMap<ModelState, CheckCounters>();

/** A baseline modelled on Spex: after every edit, predicts the workspace's most frequent command of each class. */
export class SpexPolicy implements Predictor {
  readonly #counters: CheckCounters;
  #predictions: Prediction[] = [];

  constructor(workspace: ModelState) {
    this.#counters = countersByWorkspace.getOrInsertComputed(workspace, () => new Map());
  }

  observe(observation: Observation): void {
    if (observation.type !== 'call-finished') return;
    if (getChangedPaths(observation.call).length > 0) this.#predictions = this.#predictFrequentChecks();
    if (observation.call.kind !== 'shell') return;
    for (const { check } of observation.call.checks) {
      const key = getCacheKey(check);
      const previousCounter = this.#counters.get(key);
      const ms = previousCounter && observation.served.has(key) ? previousCounter.ms : observation.ms;
      this.#counters.set(key, { check, runCount: (previousCounter?.runCount ?? 0) + 1, ms });
      this.#predictions = this.#predictions.filter(({ operation }) => getCacheKey(operation) !== key);
    }
  }

  predict(): Prediction[] {
    return this.#predictions;
  }

  onJobCompleted(outcome: JobOutcome): void {
    // An isolated job is found stale only after the edit that renewed its prediction, and must then run again.
    if (!outcome.served && outcome.failure.reason === 'stale') return;
    this.#predictions = this.#predictions.filter(({ operation }) => getCacheKey(operation) !== outcome.job.key);
  }

  #predictFrequentChecks(): Prediction[] {
    const sortedCounters = [...this.#counters.values()].sort((a, b) => b.runCount - a.runCount);
    return checkClasses
      .flatMap((checkClass) => sortedCounters.find(({ check }) => check.class === checkClass) ?? [])
      .map(({ check, ms }) => ({ operation: check, probability: 1, expectedMs: ms, rationale: 'follows an edit' }));
  }
}

/** A read that followed a tool call. `paths` maps each copied argument to its source path in that call. */
interface Transition {
  read: McpRead;
  paths: Record<string, string>;
  count: number;
  ms: number;
}

/** Separate from the `ModelState`, so that a baseline's state is never saved. */
const transitionTables = new WeakMap<ModelState, Map<string, Map<string, Transition>>>();
const maxPredictions = 3;

/** A first-order baseline: after each tool call, predicts the `maxPredictions` most frequent successor reads. */
class TransitionsPolicy implements Predictor {
  readonly #table: Map<string, Map<string, Transition>>;
  #lastCall = { tool: '', leaves: new Map<string, Json>() };
  #predictions: Prediction[] = [];

  constructor(workspace: ModelState) {
    this.#table = transitionTables.getOrInsertComputed(workspace, () => new Map());
  }

  observe(observation: Observation): void {
    if (observation.type !== 'call-finished' || observation.call.kind !== 'mcp') return;
    const { server, tool, args, readOnly } = observation.call;
    if (readOnly) this.#recordTransition(toMcpRead(observation.call), observation.ms);
    const leaves = new Map(listLeaves({ args, result: parseResult(observation.result ?? '') }, ''));
    this.#lastCall = { tool: `${server}\t${tool}`, leaves };
    this.#predictions = [...(this.#table.get(this.#lastCall.tool)?.values() ?? [])]
      .sort((a, b) => b.count - a.count)
      .filter(({ paths }) => Object.values(paths).every((path) => leaves.has(path)))
      .slice(0, maxPredictions)
      .map(({ read, paths, ms }) => {
        const copiedArgs = Object.entries(paths).map(([name, path]) => [name, leaves.get(path)]);
        const operation = { ...read, args: { ...read.args, ...Object.fromEntries(copiedArgs) } };
        return { operation, probability: 1, expectedMs: ms, rationale: `follows ${tool}` };
      });
  }

  predict(): Prediction[] {
    return this.#predictions;
  }

  onJobCompleted({ job }: JobOutcome): void {
    this.#predictions = this.#predictions.filter(({ operation }) => getCacheKey(operation) !== job.key);
  }

  #recordTransition(read: McpRead, ms: number): void {
    const { tool, leaves } = this.#lastCall;
    const paths: Transition['paths'] = {};
    for (const [path, leaf] of leaves) {
      for (const [name, value] of Object.entries(read.args)) if (value === leaf) paths[name] ??= path;
    }
    const successors = this.#table.getOrInsertComputed(tool, () => new Map());
    const key = getCacheKey({ ...read, args: { ...read.args, ...paths } });
    const previousTransition = successors.get(key) ?? { read, paths, count: 0, ms };
    successors.set(key, { ...previousTransition, count: previousTransition.count + 1 });
  }
}

function listLeaves(value: Json | JsonObject, path: string, depth = 8): [string, Json][] {
  if (value === null || typeof value !== 'object') return [[path, value]];
  return depth === 0
    ? []
    : Object.entries(value).flatMap(([key, child]) => listLeaves(child, `${path}.${key}`, depth - 1));
}

/** The values of `--policy`: Speculate's predictors, and the baselines for comparison. */
export const policies = {
  speculate: createPredictors,
  spex: ({ workspace }) => [new SpexPolicy(workspace)],
  transitions: ({ workspace, readWorkspace = workspace }) => [new TransitionsPolicy(readWorkspace)],
} satisfies Record<string, (options: PredictorOptions) => Predictor[]>;

export type PolicyName = keyof typeof policies;
