import type { Check } from '../../engine/operation.ts';
import type { CheckSettings } from '../../engine/settings.ts';
import type { OnlineCalibrator } from './calibration.ts';
import { type CheckCommand, toCheckCommand } from './command.ts';
import type { CheckContext, CommandStats } from './features.ts';
import { type NetworkScorer, sigmoid } from './model.ts';
import type { CandidateSet } from './worktree-tracker.ts';

/** A command that could run next, with its scores. */
export interface ScoredCheck {
  command: CheckCommand;
  /** The probability that the agent requests the command before an edit invalidates its job. */
  probability: number;
  /** The seconds hidden for each second wasted, if a job runs from now until the next event. */
  benefitCostRatio: number;
  rationale: string;
}

/** How often the first check of a class is exactly the command from a manifest, or the pinned command. */
const exactMatchRate = { manifest: 0.25, pinned: 0.8 };

/** In recorded sessions, jobs for a rerun without an edit waste about 8 s for each second hidden. */
const repeatDiscount = 0.05;

/** Scores, with the network, the commands that the agent has run in this workspace and their retargeted variants. */
export function scoreKnownCommands(
  scorer: NetworkScorer,
  calibrator: OnlineCalibrator,
  { context, candidates }: CandidateSet,
): ScoredCheck[] {
  const features = candidates[0]?.contextFeatures;
  if (!features) return [];
  scorer.setContext(features);
  const contextOffset = calibrator.getContextOffset(features);
  return candidates.map((candidate) => {
    const [logOdds, logBenefitCostRatio] = scorer.scoreCommand(candidate.commandFeatures);
    const offset = contextOffset + calibrator.getCommandOffset(candidate);
    candidate.logBenefitCostRatio = logBenefitCostRatio + offset;
    const { command } = candidate.stats;
    // Few recorded sessions test each edited file, so the network underestimates a session that always does.
    const minProbability = context.retargeted?.command.id === command.id ? context.retargeted.runRate : 0;
    const discount = isRedundantRerun(context, command) ? repeatDiscount : 1;
    return {
      command,
      probability: Math.max(minProbability, discount * sigmoid(logOdds + offset)),
      benefitCostRatio: Math.max(
        minProbability / (1 - minProbability),
        discount * Math.exp(candidate.logBenefitCostRatio),
      ),
      rationale: formatCheckRationale(context, candidate.stats),
    };
  });
}

/** Scores the project's `checks` with the prior table. Omits an unpinned check if its class has a known command. */
export function scoreProjectChecks(
  checks: readonly Check[],
  worktree: string,
  { context: { classProbabilities }, knownCommands }: CandidateSet,
  pin: CheckSettings['pin'],
): ScoredCheck[] {
  // Opening a repository in which no check has run must never execute its code.
  if (knownCommands.length === 0) return [];
  return checks.flatMap((check) => {
    const command = toCheckCommand(check, worktree);
    const isPinned = pin[check.class] !== undefined;
    const isEquivalent = ({ command: knownCommand }: CommandStats) =>
      isPinned ? knownCommand.id === command.id : knownCommand.check.class === check.class;
    if (knownCommands.some(isEquivalent)) return [];
    const probability = classProbabilities[check.class] * exactMatchRate[isPinned ? 'pinned' : 'manifest'];
    const rationale = `the project's ${check.class} command`;
    return { command, probability, benefitCostRatio: probability / (1 - probability), rationale };
  });
}

/** Whether the agent has received the command's unfiltered output and has edited nothing since. */
function isRedundantRerun({ activity }: CheckContext, { id }: CheckCommand): boolean {
  const use = activity.uses.get(id);
  return use?.editNumber === activity.editCount && !use.isOutputFiltered;
}

function formatCheckRationale(
  { activity, isCheckRunning }: CheckContext,
  { command, isRetargeted }: CommandStats,
): string {
  if (isRetargeted) return 'selects an edited or failing file';
  const use = activity.uses.get(command.id);
  if (use?.failed) return 'failed last time';
  if (isCheckRunning || activity.checksSinceEdit > 0) return 'follows a check';
  if (activity.editsSinceCheck > 0) return 'follows an edit';
  return 'frequent in this workspace';
}
