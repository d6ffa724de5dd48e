import { combineHashes, hashText } from '../../util/hash.ts';
import type { ModelState } from '../model-state.ts';
import { LogisticEstimate } from './logistic-estimate.ts';
import { storedFeatureNames, storedStageNames, weightPrefix } from './stored-names.ts';

type FeaturePart = string | number | boolean;
/** A named feature, or the hash of a feature of a value. */
type FeatureId = keyof typeof storedFeatureNames | number;

/** The model states that hold the weights of an estimate. */
interface WeightScopes {
  serverModel: { modelState: ModelState };
  template: { tool: string };
  context: { workspace: ModelState; session: ModelState };
}

/**
 * Frozen: prior log-odds, by stored feature name and values. For any agent, lists are consumed in order,
 * an iteration without gaps continues, reads rarely repeat, and reads occur early in a task.
 */
const priorLogOdds: Record<string, number> = {
  'state fresh': 0.5,
  'state walking': 1,
  'state paused': -1.2,
  'state untouched': -0.5,
  'state paging': 0.5,
  'state same': -1.5,
  'state outdated': -1,
  'support 1': -0.5,
  'steps 0': -0.5,
  'style kept': 0.3,
  'style changed': -1.2,
  'phase 0': 0.2,
  'phase 1': 0.2,
  'phase 2': 0.2,
  'phase 5': -0.3,
  'phase 9': -0.3,
  'wrote true': -0.4,
  'run broken': -1,
  'run 2': 0.5,
  'run 3': 0.5,
  'run 5': 0.5,
  'run 9': 1,
  passed: -0.7,
  'best value': 0.5,
  'best item': 0.5,
  'again same': -1.5,
  'again outdated': -0.7,
  'ahead 0': -1,
  'ahead 1': 1.5,
  'ahead 5': -0.5,
  'ahead 9': -0.5,
  'next broken true': -0.7,
  'next 2 true': 0.7,
  'next 3 true': 1,
  'next 5 true': 1,
  'next 9 true': 1,
  'mention value': 1.5,
  'mention item': 1,
  'mention words': 0.5,
  'mention earlier': 0.3,
  'mention other': -1,
  'within true': 1,
  'repeat same': -2.5,
  'repeat outdated': -1,
};

const priorLogOddsByHash = new Map(
  Object.entries(priorLogOdds).map(([text, prior]) => [text.split(' ').reduce(hashFeaturePart, 0), prior]),
);
const sharedVariance = 0.03;
/** Building a key for each lookup would dominate the time of a decision. */
const weightKeyCache = new Map<number, string>();
const maxCachedWeightKeys = 50_000;

/** Adds weights to an estimate. Keys are hashes of a feature and its values, which may be user data. */
export class EstimateBuilder {
  readonly estimate = new LogisticEstimate();
  readonly #scopes: WeightScopes;
  readonly #stageHash: number;
  readonly #toolHash: number;

  constructor(stage: keyof typeof storedStageNames, scopes: WeightScopes) {
    this.#scopes = scopes;
    this.#stageHash = hashText(storedStageNames[stage]);
    this.#toolHash = hashText(scopes.template.tool, this.#stageHash);
  }

  /** Adds a weight that all tools and servers of the workspace share. */
  addShared(feature: FeatureId, ...values: FeaturePart[]): void {
    const hash = hashFeature(feature, values, 0);
    this.estimate.addPrior(priorLogOddsByHash.get(hash) ?? 0);
    const key = getWeightKey(combineHashes(hash, this.#stageHash));
    this.estimate.addWeight(this.#scopes.context.workspace, key, sharedVariance);
  }

  /** Adds a weight for this tool that is stored with the server. */
  addForServer(variance: number, feature: FeatureId, ...values: FeaturePart[]): void {
    const key = getWeightKey(hashFeature(feature, values, this.#toolHash));
    this.estimate.addWeight(this.#scopes.serverModel.modelState, key, variance);
  }

  /** Adds a weight for this tool that lasts for the session. */
  addForSession(variance: number, feature: FeatureId, ...values: FeaturePart[]): void {
    const key = getWeightKey(hashFeature(feature, values, this.#toolHash));
    this.estimate.addWeight(this.#scopes.context.session, key, variance);
  }
}

function hashFeature(feature: FeatureId, values: readonly FeaturePart[], seed: number): number {
  const storedName = typeof feature === 'number' ? feature : storedFeatureNames[feature];
  return values.reduce(hashFeaturePart, hashFeaturePart(seed, storedName));
}

function hashFeaturePart(seed: number, part: FeaturePart): number {
  return typeof part === 'number' && part > 9 ? combineHashes(part, seed) : hashText(String(part), seed + 1);
}

function getWeightKey(hash: number): string {
  if (weightKeyCache.size >= maxCachedWeightKeys) weightKeyCache.clear();
  return weightKeyCache.get(hash) ?? weightKeyCache.getOrInsert(hash, weightPrefix + hash);
}
