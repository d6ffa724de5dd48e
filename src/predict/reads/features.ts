import type { McpRead } from '../../engine/operation.ts';
import { hashText } from '../../util/hash.ts';
import type { ModelState } from '../model-state.ts';
import type { ReadHistory, ValueSource } from './history.ts';
import type { ListCursor, ListItem } from './lists.ts';
import { type LogisticEstimate, logit } from './logistic-estimate.ts';
import type { Mention } from './mentions.ts';
import { getValueShape } from './scan.ts';
import type { IndexedTemplate, ServerModel } from './server-model.ts';
import type { FeatureValues } from './stored-names.ts';
import type { ScannedValue, ValueIndex } from './values.ts';
import { EstimateBuilder } from './weights.ts';

/** The context in which the next step is predicted. */
export interface ReadContext {
  history: ReadHistory;
  /** Newest first. */
  sources: readonly ValueSource[];
  step: number;
  /** A tool name, or one of `stepNames`. */
  latestStepName: string;
  previousStepName: string;
  /** The weights that all servers of the workspace share, and the weights of this session. */
  workspace: ModelState;
  session: ModelState;
}

/** A template in one context, bound to one list if the template has an iterated argument. */
export interface TemplateInstance {
  serverModel: ServerModel;
  template: IndexedTemplate;
  /** The number of steps that have followed `latestStepName`, and how many of those used the tool and the template. */
  transitionCounts: { steps: number; tool: number; template: number };
  /** The fraction of the tool's calls that the template matches. */
  callFraction: number;
  /** The words of the server's tool names that occur in recent prompts. */
  intentWords: readonly string[];
  cursor?: ListCursor;
  context: ReadContext;
}

/** A read that a template instance yields, and the list item that fills its iterated argument. */
export interface ReadCandidate {
  read: McpRead;
  id: number;
  listItem?: ListItem;
  mention: Mention;
}

/** Estimates whether the next step makes any read of `instance`. `selectionProbability` scores its values. */
export function createUseEstimate(
  instance: TemplateInstance,
  bestCandidate: ReadCandidate,
  selectionProbability: number,
): LogisticEstimate {
  const { serverModel, template, transitionCounts, callFraction, intentWords, cursor, context } = instance;
  const { history, latestStepName, previousStepName, step, sources } = context;
  const { tool, id } = template;
  const weights = new EstimateBuilder('use', instance);
  const { estimate } = weights;
  const repeatState = getRepeatState(bestCandidate.id, history);
  const state = cursor?.progress ?? (repeatState === 'no' ? getListlessState(template) : repeatState);
  const stepKind: FeatureValues['stepKind'] =
    latestStepName === tool
      ? 'itself'
      : latestStepName === 'prompt'
        ? latestStepName
        : history.lastWriteStep >= step
          ? 'write'
          : 'other';

  estimate.addPrior(
    -0.8 +
      0.4 * computeSmoothedLogOdds(transitionCounts.template, transitionCounts.steps) +
      0.3 * computeSmoothedLogOdds(transitionCounts.tool, transitionCounts.steps),
  );
  estimate.addPrior(0.15 * logit(Math.max(0.01, Math.min(0.99, callFraction))) + 0.7 * Math.log(selectionProbability));
  weights.addShared('state', state);
  weights.addShared('stepKind', state, stepKind);
  const unusedCount = transitionCounts.steps - transitionCounts.template;
  weights.addShared('transitionCounts', toBucket(transitionCounts.template), toBucket(unusedCount));
  weights.addShared('support', toBucket(serverModel.getSupport(template)));
  weights.addShared('stepCount', toBucket(transitionCounts.steps));
  weights.addShared('argumentStyle', history.getArgumentStyle(bestCandidate.read));
  weights.addShared('stepsSincePrompt', toBucket(step - history.lastPromptStep));
  weights.addShared('hasWritten', history.lastWriteStep > history.lastPromptStep);
  weights.addForServer(0.4, 'template', id);
  weights.addForServer(0.8, 'state', id, state);
  weights.addForServer(1.2, 'latestStep', id, state, latestStepName);
  weights.addForServer(0.5, 'latestTwoSteps', latestStepName, previousStepName);
  weights.addForServer(0.5, 'resultSize', latestStepName, toBucket((sources[0]?.values.all.length ?? 0) / 10));
  weights.addForServer(0.5, 'hasCalled', history.hasCalled(serverModel.name, tool), state);
  weights.addForServer(0.5, 'argumentShapes', formatArgumentShapes(bestCandidate.read));
  for (const word of intentWords)
    weights.addForServer(1 / Math.sqrt(intentWords.length + 3), 'intentWord', word, !cursor?.consumedCount);
  weights.addForSession(0.7, 'state', id, state);
  weights.addForSession(0.3, 'latestStep', latestStepName);
  if (!cursor || !bestCandidate.listItem) return estimate;

  const remainingBucket = toBucket(cursor.list.length - cursor.consumedCount);
  weights.addShared('remainingCount', state, remainingBucket);
  weights.addShared('bestMention', bestCandidate.mention);
  weights.addShared('bestRepeatState', repeatState);
  if (cursor.consumedCount > 0) weights.addShared('runLength', getRunLength(cursor));
  if (bestCandidate.listItem.distance === 0) weights.addShared('isSkipped');
  weights.addForServer(0.5, 'remainingCount', id, state, remainingBucket);
  weights.addForServer(0.4, 'mention', bestCandidate.mention);
  for (const valueHash of getDistinguishingHashes(bestCandidate.listItem)) weights.addForServer(0.5, valueHash);
  for (const flagHash of getUniformFlagHashes(bestCandidate.listItem)) weights.addForServer(0.3, flagHash);
  return estimate;
}

/** Estimates whether the next step selects `listItem`, given that the step selects from the list. */
export function createSelectionEstimate(
  instance: TemplateInstance,
  cursor: ListCursor,
  candidate: ReadCandidate,
  listItem: ListItem,
  candidates: readonly ReadCandidate[],
): LogisticEstimate {
  const { id } = instance.template;
  const weights = new EstimateBuilder('selection', instance);
  const { estimate } = weights;
  const distanceBucket = toBucket(listItem.distance);
  const mention =
    candidate.mention === 'none' && candidates.some(({ mention }) => mention !== 'none') ? 'other' : candidate.mention;
  const isFirstSelection = cursor.consumedCount === 0;

  estimate.addPrior(0.2 - Math.log(candidates.length));
  weights.addShared('distance', distanceBucket);
  weights.addShared('mention', mention);
  weights.addShared('repeatState', getRepeatState(candidate.id, instance.context.history));
  if (!isFirstSelection)
    weights.addShared('isWithinStride', listItem.distance > 0 && listItem.distance <= cursor.stride);
  if (!isFirstSelection) weights.addShared('isNextInRun', getRunLength(cursor), listItem.distance === 1);
  weights.addForServer(2, 'template', id, isFirstSelection);
  weights.addForServer(2, 'distance', id, isFirstSelection, distanceBucket);
  weights.addForServer(0.7, 'stride', toBucket(cursor.stride), distanceBucket);
  weights.addForServer(1.3, 'mention', mention);
  listItem.value.shape ??= getValueShape(listItem.value.text);
  weights.addForServer(0.7, 'valueShape', listItem.value.shape);
  weights.addForSession(0.5, 'valueShape', listItem.value.shape);
  for (const valueHash of getDistinguishingHashes(listItem)) {
    weights.addForServer(1.2, valueHash);
    weights.addForSession(0.5, valueHash);
  }
  return estimate;
}

/** Estimates whether a result prefetched now is ever served. `probability` is that of a request in the next step. */
export function createServeEstimate(
  instance: TemplateInstance,
  { id, listItem }: ReadCandidate,
  probability: number,
  voteCount: number,
): LogisticEstimate {
  const { serverModel, template, cursor, context } = instance;
  const { history, latestStepName } = context;
  const weights = new EstimateBuilder('serve', instance);
  const { estimate } = weights;
  const state = cursor?.progress ?? 'plain';
  estimate.addPrior((voteCount > 1 ? 0.7 : 0.4) + 1.1 * logit(Math.min(0.99, probability)));
  weights.addShared('bias');
  weights.addShared('probabilityLevel', Math.floor(probability * 5));
  weights.addShared('listState', state);
  weights.addShared('voteCount', toBucket(voteCount));
  weights.addForServer(0.25, 'tool');
  weights.addForServer(0.25, 'template', template.id, state);
  weights.addForServer(0.6, 'latestStep', state, latestStepName);
  const hasWritten = history.lastWriteStep > history.lastPromptStep;
  weights.addForServer(0.4, 'hasCalled', history.hasCalled(serverModel.name, template.tool), state, hasWritten);
  weights.addForServer(0.4, 'repeatState', getRepeatState(id, history));
  if (!listItem) return estimate;

  // An agent that traverses a hierarchy eventually reads some kinds of item, though rarely in the next step.
  weights.addForServer(0.6, 'distance', state, toBucket(listItem.distance));
  for (const valueHash of [...getDistinguishingHashes(listItem), ...getUniformFlagHashes(listItem)])
    weights.addForServer(0.6, valueHash);
  return estimate;
}

/** Whether call `id` was made before, and whether a write or a prompt has occurred since. */
export function getRepeatState(id: number, history: ReadHistory): FeatureValues['repeatState'] {
  const callStep = history.findCallStep(id);
  if (callStep === undefined) return 'no';
  return callStep < Math.max(history.lastWriteStep, history.lastPromptStep) ? 'outdated' : 'same';
}

/** Returns the bucketed number of values consumed in order, or `broken` if a value was skipped. */
function getRunLength({ consumedCount, position }: ListCursor): FeatureValues['runLength'] {
  return consumedCount === position + 1 ? toBucket(consumedCount) : 'broken';
}

function getListlessState({ args }: IndexedTemplate): FeatureValues['listlessState'] {
  return args.some(([, { from }]) => from === 'counting') ? 'paging' : 'plain';
}

/** Returns the log-odds of `hitCount` in `totalCount`, with a prior probability of 0.2. */
function computeSmoothedLogOdds(hitCount: number, totalCount: number): number {
  return logit((Math.min(hitCount, totalCount) + 0.2) / (totalCount + 1));
}

/** Returns 0, 1 or 2, then 3 for up to four, 5 for up to eight, and 9 for more. */
function toBucket(count: number): number {
  return count < 2.5 ? Math.max(0, Math.round(count)) : count < 5 ? 3 : count < 9 ? 5 : 9;
}

function formatArgumentShapes({ args }: McpRead): string {
  return Object.entries(args)
    .map(([name, value]) => (typeof value === 'string' ? name + getValueShape(value) : name))
    .join(' ');
}

/**
 * Returns hashes of what distinguishes a value within its list: its text if that may recur, the other fields that
 * contain the text, and flags of its item such as `type: directory` or `has_children: true`.
 */
function getDistinguishingHashes({ source: { values }, value }: ListItem): readonly number[] {
  value.distinguishingHashes ??= [
    ...(/\d/.test(value.text) ? [] : [hashText(value.text)]),
    ...values
      .listByText(value.text)
      .filter((sibling) => sibling !== value)
      .slice(0, 3)
      .map(({ field }) => field),
    ...listSiblingWordHashes(value, values, 'varying').slice(0, 4),
  ];
  return value.distinguishingHashes;
}

/** Returns hashes of the flags that all items of a list share, which distinguish a directory list from a file list. */
function getUniformFlagHashes({ source: { values }, value }: ListItem): readonly number[] {
  value.uniformFlagHashes ??= listSiblingWordHashes(value, values, 'uniform').slice(0, 6);
  return value.uniformFlagHashes;
}

function listSiblingWordHashes(value: ScannedValue, values: ValueIndex, fields: 'varying' | 'uniform'): number[] {
  const isVarying = ({ field }: ScannedValue) => values.listByField(field).length > 1;
  return values
    .listByItem(value.item, 40)
    .filter(
      (sibling) => sibling.item === value.item && sibling !== value && isVarying(sibling) === (fields === 'varying'),
    )
    .filter(({ text }) => /^[a-zA-Z_]{2,20}$/.test(text))
    .map(({ field, text }) => hashText(text, field));
}
