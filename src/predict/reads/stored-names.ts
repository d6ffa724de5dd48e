// Frozen: every string in this file is hashed into stored row keys. Changing one resets what users have learned.
import { hashText } from '../../util/hash.ts';

export const weightPrefix = 'read weight\t';

export const storedStageNames = { use: 'use', selection: 'pick', serve: 'serve' };

export const storedFeatureNames = {
  argumentShapes: 'shapes',
  argumentStyle: 'style',
  bestMention: 'best',
  bestRepeatState: 'again',
  bias: 'any',
  distance: 'ahead',
  hasCalled: 'called',
  hasWritten: 'wrote',
  intentWord: 'intent',
  isNextInRun: 'next',
  isSkipped: 'passed',
  isWithinStride: 'within',
  latestStep: 'after',
  latestTwoSteps: 'path',
  listState: 'list',
  mention: 'mention',
  probabilityLevel: 'level',
  remainingCount: 'left',
  repeatState: 'repeat',
  resultSize: 'size',
  runLength: 'run',
  state: 'state',
  stepCount: 'steps',
  stepKind: 'kind',
  stepsSincePrompt: 'phase',
  stride: 'stride',
  support: 'support',
  template: 'template',
  tool: 'tool',
  transitionCounts: 'habit',
  valueShape: 'shape',
  voteCount: 'votes',
};

/** The values of the categorical features. */
export interface FeatureValues {
  argumentStyle: 'first' | 'kept' | 'changed';
  /** `fresh`: the list appeared in the latest step. `walking`: the latest step consumed one of its values. */
  listState: 'fresh' | 'walking' | 'paused' | 'untouched';
  listlessState: 'paging' | 'plain';
  /** The latest prompt contains the value, a distinctive value of its item or its words, or an `earlier` prompt does. */
  mention: 'value' | 'item' | 'words' | 'earlier' | 'none';
  repeatState: 'no' | 'same' | 'outdated';
  runLength: number | 'broken';
  stepKind: 'itself' | 'prompt' | 'write' | 'other';
}

/** The fields in which values occur. Templates store these hashes. */
export const fieldHashes = {
  root: hashText('result'),
  title: hashText('title'),
  file: hashText('file'),
  argument: (name: string) => hashText(`argument ${name}`),
  line: (label: string) => hashText(`line ${label}`),
  cell: (column: number) => hashText(`cell ${column}`),
  span: (groupIndex: number) => hashText(`span ${groupIndex}`),
  wordAfter: (precedingText: string) => hashText(`after ${precedingText}`),
  identifierAfter: (precedingText: string) => hashText(`identifier after ${precedingText}`),
  shape: (shape: string) => hashText(`shape ${shape}`),
  part: (index: number, shape: string) => hashText(`part ${index} of ${shape}`),
  number: (shape: string) => hashText(`number of ${shape}`),
  dataKey: (path: number) => hashText('key', path),
  dataValue: (path: number) => hashText('*', path),
};
