import type { McpRead } from '../../engine/operation.ts';
import {
  createSelectionEstimate,
  createUseEstimate,
  getRepeatState,
  type ReadCandidate,
  type ReadContext,
  type TemplateInstance,
} from './features.ts';
import { getReadId } from './history.ts';
import { type ListEntry, ListIndex, type ListItem, listCandidateItems } from './lists.ts';
import type { LogisticEstimate } from './logistic-estimate.ts';
import type { Mention } from './mentions.ts';
import type { ServerModel } from './server-model.ts';
import { fillTemplate } from './template.ts';

/** A read of a template candidate, with its probability given that the next step makes any of those reads. */
export interface ScoredRead {
  candidate: ReadCandidate;
  estimate?: LogisticEstimate;
  probability: number;
}

/**
 * The prediction that the next step uses a template instance. Use and value selection are estimated separately, so an
 * ignored list of twenty values counts as one wrong prediction.
 */
export interface TemplateCandidate {
  instance: TemplateInstance;
  scoredReads: ScoredRead[];
  estimate: LogisticEstimate;
  probability: number;
}

/** These limits bound the time of a decision, regardless of the size of the model state. */
const minPriorScore = 0.02;
const maxTemplateInstances = 30;
const maxTemplateCandidates = 10;
const maxReadCandidates = 36;
const maxIntentWords = 10;
const noCursor = [undefined];

/** Returns the scored candidates that the templates of `servers` yield in `context`. */
export function listTemplateCandidates(servers: Iterable<ServerModel>, context: ReadContext): TemplateCandidate[] {
  const listIndex = new ListIndex(context.sources, context.step);
  const instances = [...servers].flatMap((serverModel) => listTemplateInstances(serverModel, listIndex, context));
  instances.sort((a, b) => b.priorScore - a.priorScore);
  const templateCandidates: TemplateCandidate[] = [];
  const listedKeys = new Set<string>();
  let remainingCount = maxReadCandidates;
  for (const { instance } of instances.slice(0, maxTemplateInstances)) {
    if (remainingCount <= 0 || templateCandidates.length === maxTemplateCandidates) break;
    const { cursor, template } = instance;
    const listItems = cursor
      ? listCandidateItems(cursor, template.tool, (entry) => isDirectMention(getEntryMention(entry, context)))
      : [undefined];
    // Several templates often yield the same calls. Training each would count one outcome several times.
    const firstCandidate = createReadCandidate(instance, listItems[0]);
    const deduplicationKey = `${listItems.length} ${firstCandidate?.id}`;
    if (firstCandidate && listedKeys.has(deduplicationKey)) continue;
    listedKeys.add(deduplicationKey);
    const otherCandidates = listItems.slice(1).map((listItem) => createReadCandidate(instance, listItem));
    const candidates = [firstCandidate, ...otherCandidates].filter((candidate) => !!candidate);
    if (candidates.length === 0) continue;
    remainingCount -= candidates.length;
    templateCandidates.push(scoreTemplateInstance(instance, candidates));
  }
  return templateCandidates;
}

/** `priorScore` is a cheap approximate probability that selects the instances to score in full. */
function listTemplateInstances(
  serverModel: ServerModel,
  listIndex: ListIndex,
  context: ReadContext,
): { instance: TemplateInstance; priorScore: number }[] {
  const { latestStepName, history } = context;
  const instances = [];
  const stepCount = serverModel.getTransitionCount(latestStepName);
  let intentWords: string[] | undefined;
  for (const [tool, templates] of serverModel.templatesByTool) {
    const toolCount = serverModel.getTransitionCount(latestStepName, tool);
    let callCount: number | undefined;
    for (const template of templates) {
      const { iteratedBinding } = template;
      const cursors = iteratedBinding
        ? listIndex.listCursors(iteratedBinding.origin, iteratedBinding.field, tool)
        : toolCount > 0
          ? noCursor
          : [];
      if (cursors.length === 0) continue;
      callCount ??= serverModel.getCallCount(tool);
      const templateCount = toolCount > 0 ? serverModel.getTransitionCount(latestStepName, template.id) : 0;
      const transitionCounts = { steps: stepCount, tool: toolCount, template: templateCount };
      const callFraction = serverModel.getSupport(template) / (callCount + 1);
      for (const cursor of cursors) {
        const listScore = !cursor || cursor.progress === 'untouched' ? 0 : cursor.consumedCount > 0 ? 0.2 : 0.1;
        const frequencyScore = (transitionCounts.template + callFraction * toolCount) / (2 * stepCount + 1);
        const priorScore = (frequencyScore + listScore * Math.sqrt(callFraction)) / (1 + (cursor?.idleSteps ?? 0) / 4);
        if (priorScore < minPriorScore || !serverModel.isUsable(template)) continue;
        intentWords ??= [...serverModel.vocabulary]
          .filter((word) => history.mentions.hasWord(word))
          .slice(0, maxIntentWords);
        const instance = { serverModel, template, context, cursor, intentWords, transitionCounts, callFraction };
        instances.push({ instance, priorScore });
      }
    }
  }
  return instances;
}

function createReadCandidate(instance: TemplateInstance, listItem: ListItem | undefined): ReadCandidate | undefined {
  const { serverModel, template, transitionCounts, context } = instance;
  const bindingContext = { server: serverModel.name, sources: context.sources, constants: serverModel.constants };
  const args = fillTemplate(template, bindingContext, listItem);
  if (!args) return undefined;
  const read: McpRead = { kind: 'read', server: serverModel.name, tool: template.tool, args };
  const id = getReadId(read);
  if (listItem) return { read, id, listItem, mention: getEntryMention(listItem, context) };
  return transitionCounts.template > 1 || getRepeatState(id, context.history) !== 'same'
    ? { read, id, mention: 'none' }
    : undefined;
}

function getEntryMention({ value, source }: ListEntry, { history }: ReadContext): Mention {
  return source.call ? history.mentions.getMention(value, source.values) : 'none';
}

function isDirectMention(mention: Mention): boolean {
  return mention === 'value' || mention === 'item';
}

function scoreTemplateInstance(instance: TemplateInstance, candidates: ReadCandidate[]): TemplateCandidate {
  const scoredReads = candidates.map((candidate): ScoredRead => {
    if (!instance.cursor || !candidate.listItem || candidates.length === 1) return { candidate, probability: 1 };
    const estimate = createSelectionEstimate(instance, instance.cursor, candidate, candidate.listItem, candidates);
    return { candidate, estimate, probability: estimate.probability };
  });
  const selectionProbability = 1 - scoredReads.reduce((product, { probability }) => product * (1 - probability), 1);
  for (const scoredRead of scoredReads) scoredRead.probability /= selectionProbability;
  const bestRead = scoredReads.reduce((a, b) => (b.probability > a.probability ? b : a));
  const estimate = createUseEstimate(instance, bestRead.candidate, selectionProbability);
  return { instance, scoredReads, estimate, probability: estimate.probability };
}
