import { dirname, extname } from 'node:path';
import type { CheckClass } from '../../engine/operation.ts';
import type { WorktreeActivity } from './activity.ts';
import type { CheckCommand } from './command.ts';
import { type ConditionalFrequency, retargetedCommandId, type SessionFrequency } from './frequencies.ts';
import type { CallSignature } from './signature.ts';

const maxPromptFeatureLength = 2000;

const checkClassPatterns: Record<CheckClass, RegExp> = {
  test: /\btests?\b/,
  lint: /\blint/,
  typecheck: /\btype.?(check|error)/,
  build: /\b(build|compil)/,
};

const oneHotSignatures: CallSignature[] = [
  'prompt',
  'edit',
  'edit-test',
  'edit-prose',
  'rewrite',
  'look',
  'search',
  'git',
  'commit',
  'run',
  'other',
];

/** The context in which commands are scored. No feature identifies a project, tool or language. */
export interface CheckContext {
  activity: WorktreeActivity;
  /** Whether the latest check is still running. */
  isCheckRunning: boolean;
  /** Whether the latest call was in the same model response as the previous call. */
  isBatched: boolean;
  /** The time that the model took to generate the latest call. */
  thinkTimeMs: number;
  prompt: PromptFeatures;
  /** The command retargeted to the file just edited, and how often this session then ran such a command. */
  retargeted: { command: CheckCommand; runRate: number } | undefined;
  classProbabilities: Record<CheckClass, number>;
  /** One for each key of `listContextKeys`: the workspace keys, then the session keys. */
  frequencies: readonly ConditionalFrequency[];
}

export interface CommandStats {
  command: CheckCommand;
  sessionFrequency: SessionFrequency;
  expectedMs: number;
  meanMs: number;
  /** Whether the command was derived from an edited path or a failing test. */
  isRetargeted: boolean;
}

/** The topics of a prompt. Results are cached, because every event queries them. */
export class PromptFeatures {
  readonly length: number;
  readonly mentionsCommit: boolean;
  readonly mentionsFix: boolean;
  readonly #text: string;
  readonly #classMentions = new Map<CheckClass, boolean>();
  readonly #commandMentions = new Map<string, boolean>();

  constructor(text: string) {
    this.#text = text.slice(0, maxPromptFeatureLength).toLowerCase();
    this.length = this.#text.length;
    this.mentionsCommit = /\b(commit|push|pr)\b/.test(this.#text);
    this.mentionsFix = /\b(fix|fail)/.test(this.#text);
  }

  mentionsClass(checkClass: CheckClass): boolean {
    return this.#classMentions.getOrInsertComputed(checkClass, () => checkClassPatterns[checkClass].test(this.#text));
  }

  mentionsCommand({ id, check }: CheckCommand): boolean {
    return this.#commandMentions.getOrInsertComputed(id, () => this.#text.includes(check.text.toLowerCase()));
  }
}

/** Returns the keys of the currently true conditions. Frozen: the workspace keys are hashed into stored row keys. */
export function listContextKeys(
  activity: WorktreeActivity,
  isCheckRunning: boolean,
): { workspace: string[]; session: string[] } {
  const { latestUse, editsSinceCheck, checksSinceEdit, recentSignatures } = activity;
  const signature = isCheckRunning ? 'checking' : activity.signature;
  const phase = checksSinceEdit > 0 ? 'checked' : `${Math.min(editsSinceCheck, 1)} ${signature}`;
  const path = activity.editedPaths.at(-1) ?? '';
  const command = latestUse?.command;
  // Not even a hash of a secret is stored.
  const storableId = command?.isStorable ? command.id : command?.check.class;
  const directoryKey = `folder ${dirname(path)} ${extname(path)} ${phase}`;
  return {
    workspace: [
      `latest ${storableId} ${phase}`,
      directoryKey,
      `call ${signature} ${Math.min(editsSinceCheck, 3)} ${Math.min(checksSinceEdit, 2)}`,
      `calls ${recentSignatures.slice(-3)} ${isCheckRunning}`,
      `outcome ${storableId} ${isCheckRunning || latestUse?.failed} ${signature} ${Math.min(editsSinceCheck, 3)}`,
      `file ${path} ${phase}`,
      `kind ${extname(path)} ${Math.min(checksSinceEdit, 1)}`,
    ],
    session: [`latest ${command?.id} ${phase}`, directoryKey, `kind ${extname(path)}`],
  };
}

/** Returns the features that all commands share. Frozen: network.json and stored weights depend on their order. */
export function computeContextFeatures(context: CheckContext): number[] {
  const { activity, isCheckRunning, isBatched, frequencies, prompt, thinkTimeMs } = context;
  const { signature, previousSignature, latestUse } = activity;
  const signatureFeatures = oneHotSignatures.map((name) => Number(!isCheckRunning && signature === name));
  const activityFeatures = [
    Number(isCheckRunning),
    Number(isBatched),
    Number(previousSignature.startsWith('edit')),
    Number(previousSignature === 'look'),
    Number(previousSignature === 'other'),
    Number(latestUse?.failed === true),
    Number(activity.isRepeatedEdit),
    Number(activity.editsSinceCheck === 0),
    Number(activity.checksSinceEdit === 0),
    Number(activity.callsSinceCheck <= 1),
    Number(activity.latestLine.hasSearchFilter),
    Number(activity.latestLine.checkCount > 1),
    Number(activity.latestLine.reportedFileCount > 0 && activity.uneditedNames.reported.size === 0),
    Number(prompt.mentionsCommit),
    Number(prompt.mentionsFix),
    scaleCount(prompt.length / 100),
    scaleCount(thinkTimeMs / 1000),
    scaleCount(Math.min(activity.latestLine.outputLength, 300) / 20),
    scaleCount(activity.uneditedNames.reported.size),
    scaleCount(activity.uneditedNames.read.size),
    activity.checkedEditRate,
    activity.repeatRate,
    scaleCount(activity.editCount),
    scaleCount(activity.checkCount),
    scaleCount(activity.editsSinceCheck),
    scaleCount(activity.editsInLastRound),
    scaleCount(activity.checksSinceEdit),
    scaleCount(activity.callsSinceEdit),
    scaleCount(activity.callsSinceCheck),
    scaleCount(activity.callsSincePrompt),
  ];
  const intervalFeatures = frequencies.map(({ intervalCount }) => scaleCount(intervalCount));
  return signatureFeatures.concat(activityFeatures, intervalFeatures);
}

/** Returns the features of one command. Frozen: network.json and stored weights depend on their order. */
export function computeCommandFeatures(context: CheckContext, stats: CommandStats): number[] {
  const { command, sessionFrequency, expectedMs, meanMs, isRetargeted } = stats;
  const { activity, prompt } = context;
  const { check } = command;
  const use = activity.uses.get(command.id);
  const latestCommand = activity.latestUse?.command;
  const sameClassUses = activity.usesByClass[check.class];
  const latestOtherUse = sameClassUses[0] === use ? sameClassUses[1] : sameClassUses[0];
  const newerUseCount = use ? sameClassUses.indexOf(use) : sameClassUses.length;
  const features = [
    Number(check.class === 'test'),
    Number(check.class === 'lint'),
    Number(check.class === 'build'),
    Number(command.hasSelector),
    Number(isRetargeted),
    Number(command.hasSelector && activity.editedSelectors.some((word) => check.text.includes(word))),
    scaleCount(check.argv.length),
    scaleCount(expectedMs / 1000),
    scaleCount(meanMs / 1000),
    Number(use?.isOutputFiltered === true),
    Number(use !== undefined && use.checkNumber > activity.checkCount - activity.latestLine.checkCount),
    Number(activity.editedPaths.at(-1)?.startsWith(check.cwd) === true),
    Number(use !== undefined),
    scaleCount(use?.runCount ?? 0),
    Number(use?.failed === true),
    Number(use?.editNumber === activity.editCount),
    Number(use?.roundNumber === activity.roundCount),
    Number(use?.roundNumber === activity.roundCount - 1),
    Number(use?.indexInRound === 0),
    Number(use?.indexInRound === activity.checksSinceEdit),
    scaleCount(use ? activity.checkCount - use.checkNumber : 0),
    scaleCount(activity.editCount - (use?.editNumber ?? 0)),
    activity.getRoundFrequency(use),
    Number(latestCommand?.id === command.id),
    Number(latestCommand?.family === command.family),
    Number(latestCommand?.check.class === check.class),
    Number(latestCommand?.hasSelector === true),
    Number(latestCommand?.check.cwd === check.cwd),
    Number(latestOtherUse?.editNumber === activity.editCount),
    scaleCount(newerUseCount),
    scaleCount(sessionFrequency.sessionCount),
    sessionFrequency.recentFraction,
    Number(prompt.mentionsClass(check.class)),
    Number(prompt.mentionsCommand(command)),
    scaleFrequency(context.classProbabilities[check.class]),
  ];
  const id = isRetargeted && !use ? retargetedCommandId : command.id;
  for (const frequency of context.frequencies) features.push(scaleFrequency(frequency.getRate(id)));
  return features;
}

/** Scales logarithmically, because small counts matter most. The cap keeps a long session within the training range. */
function scaleCount(value: number): number {
  return Math.log1p(Math.min(value, 300)) / 3;
}

function scaleFrequency(frequency: number): number {
  return frequency && Math.log1p(50 * frequency) / 3;
}
