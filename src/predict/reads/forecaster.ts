import { type CacheKey, getCacheKey, type McpRead } from '../../engine/operation.ts';
import { getReadSettings, getToolLifetimeMs, type Settings } from '../../engine/settings.ts';
import { hashText } from '../../util/hash.ts';
import { isCredential } from '../../util/secrets.ts';
import { listTemplateCandidates, type TemplateCandidate } from './candidates.ts';
import { createServeEstimate, type ReadCandidate, type ReadContext, type TemplateInstance } from './features.ts';
import { getReadId, type ValueSource } from './history.ts';
import { LogisticEstimate } from './logistic-estimate.ts';
import { applyRule, parseResult } from './rules.ts';
import type { ServerModel } from './server-model.ts';
import type { PrefetchCandidate } from './training.ts';

export interface Forecast {
  templateCandidates: TemplateCandidate[];
  /** Ordered by `listDistance`, then by descending probability. */
  candidates: PrefetchCandidate[];
}

/** A read that a config rule yielded. `weightKey` identifies the rule and the read's index among the rule's reads. */
interface RuleRead {
  read: McpRead;
  serverModel: ServerModel;
  weightKey: string;
}

/** Frozen: the prefix of a stored row key. */
const rulePrefix = 'rule\t';
/** The prior of a user's rule is near certainty, so that only many misses suppress the rule. */
const ruleLogOdds = 3;
/** The lowest threshold of any effort. */
const minReadProbability = 0.1;

/** Turns templates and config rules into scored candidates. */
export class Forecaster {
  readonly #settings: Settings;
  readonly #ruleReadsBySource = new WeakMap<ValueSource, RuleRead[]>();

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  /** Applies the config rules immediately, because `source` does not retain `result`. */
  applyRules(source: ValueSource, call: McpRead, result: string, serverModel: ServerModel): void {
    const rules = getReadSettings(this.#settings, call.server).rules.filter(({ trigger }) => trigger === call.tool);
    if (rules.length === 0) return;
    const parsedResult = parseResult(result);
    const reads = rules.flatMap((rule) => {
      const id = hashText(JSON.stringify(rule));
      const ruleReads = applyRule(rule, call, parsedResult);
      return ruleReads.map((read, index) => ({ read, serverModel, weightKey: `${rulePrefix}${id} ${index}` }));
    });
    this.#ruleReadsBySource.set(source, reads);
  }

  createForecast(servers: Iterable<ServerModel>, context: ReadContext, now: number): Forecast {
    const templateCandidates = listTemplateCandidates(servers, context);
    const candidates = new Map<CacheKey, PrefetchCandidate>();
    const addCandidate = (read: McpRead, estimate: LogisticEstimate, listDistance: number, rationale: string) => {
      const expiresAt = now + getToolLifetimeMs(getReadSettings(this.#settings, read.server), read.tool);
      const { probability } = estimate;
      candidates.set(getCacheKey(read), { read, estimate, listDistance, rationale, expiresAt, probability });
    };
    for (const { candidate, templateCandidate, probability, voteCount } of mergeLikelyReads(templateCandidates)) {
      const { read, listItem } = candidate;
      if (isCredential(getCacheKey(read))) continue;
      const estimate = createServeEstimate(templateCandidate.instance, candidate, probability, voteCount);
      addCandidate(read, estimate, listItem?.distance || 1, formatReadRationale(templateCandidate.instance));
    }
    for (const { read, serverModel, weightKey } of context.sources.flatMap((source) =>
      this.#listPendingRuleReads(source, context),
    )) {
      const estimate = new LogisticEstimate();
      estimate.addPrior(ruleLogOdds);
      estimate.addWeight(serverModel.modelState, weightKey, 0.3);
      addCandidate(read, estimate, 1, 'matches a config rule');
    }
    const sortedCandidates = [...candidates.values()];
    sortedCandidates.sort((a, b) => a.listDistance - b.listDistance || b.probability - a.probability);
    return { templateCandidates, candidates: sortedCandidates };
  }

  /** The reads of a rule remain candidates while each step requests at least one of them. */
  #listPendingRuleReads(source: ValueSource, { step, history }: ReadContext): RuleRead[] {
    const ruleReads = this.#ruleReadsBySource.get(source) ?? [];
    const getCallStep = ({ read }: RuleRead) => history.findCallStep(getReadId(read)) ?? -1;
    if (source.step < step && !ruleReads.some((entry) => getCallStep(entry) >= step)) return [];
    return ruleReads.filter((entry) => getCallStep(entry) <= source.step);
  }
}

/** Returns each read with its highest-scoring template candidate, and the number of candidates that yield the read. */
function mergeLikelyReads(templateCandidates: readonly TemplateCandidate[]) {
  const reads = new Map<
    CacheKey,
    { candidate: ReadCandidate; templateCandidate: TemplateCandidate; probability: number; voteCount: number }
  >();
  for (const templateCandidate of templateCandidates) {
    if (templateCandidate.probability < minReadProbability) continue;
    for (const { candidate, probability: conditionalProbability } of templateCandidate.scoredReads) {
      const { read } = candidate;
      const probability = templateCandidate.probability * conditionalProbability;
      if (probability < minReadProbability) continue;
      const previousEntry = reads.get(getCacheKey(read));
      const bestEntry =
        previousEntry && previousEntry.probability >= probability
          ? previousEntry
          : { candidate, templateCandidate, probability };
      reads.set(getCacheKey(read), { ...bestEntry, voteCount: (previousEntry?.voteCount ?? 0) + 1 });
    }
  }
  return reads.values();
}

function formatReadRationale({ cursor, context }: TemplateInstance): string {
  if (!cursor) return `frequently follows ${context.latestStepName}`;
  const call = cursor.list[0]?.source.call;
  return call ? `argument from the result of ${call.tool}` : 'argument from the prompt';
}
