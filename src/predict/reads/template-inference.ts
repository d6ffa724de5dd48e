import { stringify } from 'safe-stable-stringify';
import type { Json, McpRead } from '../../engine/operation.ts';
import { findLatestArgument, type ReadHistory, type ValueSource } from './history.ts';
import type { ListEntry } from './lists.ts';
import type { ServerModel } from './server-model.ts';
import type { ArgumentBinding, CallTemplate, SourceBinding } from './template.ts';

/** One hypothesis about the source of an argument. */
interface BindingCandidate {
  binding: ArgumentBinding;
  /** The prior plausibility, between 0 and 1. */
  plausibility: number;
  occurrence?: ListEntry;
  /** The text before the value that no source contains, and that must therefore be a constant. */
  head?: string;
}

const maxTemplateArguments = 16;
const maxBindingCandidates = 6;
const maxTemplateVariants = 3;

/** Locates the arguments of the real call `read` in `sources`, and returns the templates that yield `read`. */
export function inferTemplates(
  read: McpRead,
  sources: readonly ValueSource[],
  { step, mentions }: ReadHistory,
  serverModel: ServerModel,
): CallTemplate[] {
  const args = Object.entries(read.args).sort(([a], [b]) => (a < b ? -1 : 1));
  if (args.length > maxTemplateArguments) return [];
  const rankedCandidates = args.map(([name, value]) => {
    const sourceCandidates = listSourceCandidates(value, sources);
    for (const candidate of sourceCandidates)
      if (candidate.occurrence) markConsumed(candidate.occurrence, read.tool, step);
    const historyCandidates = listHistoryCandidates(read, name, value, sources);
    const isPromptPhrase = typeof value === 'string' && value.includes(' ') && mentions.hasPhrase(value);
    const isQuoted = isPromptPhrase || sourceCandidates.some((candidate) => candidate.plausibility > 0.2);
    const constant = serverModel.constants.recordUse(name, value, isQuoted);
    if (constant !== undefined) historyCandidates.push({ binding: { from: 'constant', constant }, plausibility: 0.3 });
    const selectedCandidates = selectSourceCandidates(sourceCandidates, read.server, name, serverModel);
    return rankBindingCandidates([...historyCandidates, ...selectedCandidates], read.tool, name, serverModel);
  });
  const bestCandidates = rankedCandidates.map(([candidate]) => candidate);
  const variants = rankedCandidates
    .flatMap((candidates, index) => candidates.slice(1, 3).map((candidate) => ({ candidate, index })))
    .sort((a, b) => b.candidate.relativeScore - a.candidate.relativeScore)
    .slice(0, maxTemplateVariants - 1)
    .map(({ candidate, index }) => bestCandidates.with(index, candidate));
  for (const [index, candidate] of bestCandidates.entries()) {
    if (candidate?.occurrence) serverModel.recordPattern(read, args[index]?.[0] ?? '', candidate.occurrence.source);
  }
  return [bestCandidates, ...variants]
    .filter((candidates) => candidates.every((candidate) => candidate !== undefined))
    .map((candidates) => ({
      tool: read.tool,
      args: candidates.map(({ binding }, index) => [args[index]?.[0] ?? '', binding]),
      lead: findIteratedArgumentIndex(candidates),
    }));
}

function markConsumed({ source, value }: ListEntry, tool: string, step: number): void {
  value.consumedStepByTool ??= new Map();
  value.consumedStepByTool.set(tool, step);
  if (value.text.length > 2 || value.rank > 0) source.lastUseStep = step;
}

function listHistoryCandidates(
  { server, tool }: McpRead,
  name: string,
  value: Json,
  sources: readonly ValueSource[],
): BindingCandidate[] {
  const previousValue = findLatestArgument(sources, name, server, tool);
  const text = stringify(value);
  if (stringify(findLatestArgument(sources, name, server)) === text)
    return [{ binding: { from: 'server' }, plausibility: 1 }];
  if (stringify(previousValue) === text) return [{ binding: { from: 'tool' }, plausibility: 1 }];
  if (typeof previousValue !== 'number' || typeof value !== 'number' || value < previousValue) return [];
  return [{ binding: { from: 'counting', by: value - previousValue }, plausibility: 0.4 }];
}

/** Returns a candidate for every occurrence of `argument`, or of its last segment, in `sources`. */
function listSourceCandidates(argument: Json, sources: readonly ValueSource[]): BindingCandidate[] {
  const isSingletonList = Array.isArray(argument) && argument.length === 1 && typeof argument[0] === 'string';
  const scalar = isSingletonList ? argument[0] : argument;
  if (typeof scalar !== 'string' && typeof scalar !== 'number') return [];
  const as = isSingletonList ? 'list' : typeof scalar === 'number' ? 'number' : 'string';
  const text = String(scalar);
  const candidates: BindingCandidate[] = [];
  for (const { head, baseText, suffix } of listValueSplits(text, as)) {
    for (const [age, source] of sources.entries()) {
      for (const value of source.values.listByText(baseText)) {
        const prefix = head ? findPrefixBinding(source, head) : undefined;
        const binding: SourceBinding = {
          from: 'source',
          origin: source.origin,
          field: value.field,
          as,
          prefix,
          suffix,
        };
        const matchWeight = (baseText.length < 3 ? 0.25 : 0.9) * (head && !prefix ? 0.5 : 1);
        const plausibility = matchWeight / (1 + 0.02 * age + 0.02 * Math.min(value.rank, 20));
        candidates.push({ binding, plausibility, occurrence: { source, value }, head: prefix ? undefined : head });
      }
    }
  }
  return candidates;
}

/** Returns `text` unchanged, without a trailing slash, and split before its last path or name segment. */
function listValueSplits(text: string, as: SourceBinding['as']): { head?: string; baseText: string; suffix?: '/' }[] {
  if (as === 'number') return [{ baseText: text }];
  const suffix = text.endsWith('/') ? '/' : undefined;
  const body = suffix ? text.slice(0, -1) : text;
  const splitIndex =
    (body.includes('/')
      ? body.lastIndexOf('/')
      : Math.max(...['.', ':', '#'].map((separator) => body.lastIndexOf(separator)))) + 1;
  return [
    { baseText: text },
    ...(suffix ? [{ baseText: body, suffix } as const] : []),
    ...(splitIndex > 0 ? [{ head: body.slice(0, splitIndex), baseText: body.slice(splitIndex), suffix } as const] : []),
  ];
}

function findPrefixBinding({ values }: ValueSource, head: string): SourceBinding['prefix'] {
  const [exactMatch] = values.listByText(head);
  if (exactMatch) return { field: exactMatch.field, separator: '' };
  const [parent] = values.listByText(head.slice(0, -1));
  return parent && { field: parent.field, separator: head.slice(-1) };
}

/** Returns the most plausible candidates. A value that `server` returned is no evidence of an external data flow. */
function selectSourceCandidates(
  sourceCandidates: BindingCandidate[],
  server: string,
  name: string,
  serverModel: ServerModel,
): BindingCandidate[] {
  const sameServerCandidates = sourceCandidates.filter(
    (candidate) => candidate.occurrence?.source.call?.server === server && candidate.plausibility > 0.5,
  );
  return (sameServerCandidates.length > 0 ? sameServerCandidates : sourceCandidates)
    .sort((a, b) => b.plausibility - a.plausibility)
    .slice(0, maxBindingCandidates)
    .flatMap(({ head, ...candidate }) => {
      if (!head) return candidate;
      const constant = serverModel.constants.recordUse(name, head, false);
      return constant === undefined ? [] : { ...candidate, binding: { ...candidate.binding, prefix: { constant } } };
    });
}

/** Sorts `candidates` by how often each has matched argument `name`. `relativeScore` is 1 for the best candidate. */
function rankBindingCandidates(
  candidates: BindingCandidate[],
  tool: string,
  name: string,
  serverModel: ServerModel,
): (BindingCandidate & { relativeScore: number })[] {
  const candidatesByBinding = new Map(
    candidates.toReversed().map((candidate) => [JSON.stringify(candidate.binding), candidate]),
  );
  const scoredCandidates = [...candidatesByBinding]
    .map(([id, candidate]) => ({
      ...candidate,
      relativeScore: candidate.plausibility * serverModel.recordBinding(tool, name, id),
    }))
    .sort((a, b) => b.relativeScore - a.relativeScore);
  const topScore = scoredCandidates[0]?.relativeScore ?? 1;
  return scoredCandidates
    .map((candidate) => ({ ...candidate, relativeScore: candidate.relativeScore / topScore }))
    .filter((candidate) => candidate.relativeScore > 0.4);
}

/** Returns the index of the argument that was selected from the longest list. */
function findIteratedArgumentIndex(candidates: readonly BindingCandidate[]): number | undefined {
  const lengths = candidates.map(
    ({ occurrence }) => occurrence?.source.values.listByField(occurrence.value.field).length ?? 0,
  );
  const maxLength = Math.max(0, ...lengths);
  return maxLength > 0 ? lengths.indexOf(maxLength) : undefined;
}
