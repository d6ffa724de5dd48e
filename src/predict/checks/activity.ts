import { basename, dirname } from 'node:path';
import type { CheckClass, ShellCall } from '../../engine/operation.ts';
import { BoundedMap } from '../../util/collections.ts';
import type { CheckCommand } from './command.ts';
import { appendSignature } from './model.ts';
import type { CallSignature } from './signature.ts';

/** This session's use of one command. The `…Number` fields are values of the counters in `WorktreeActivity`. */
export interface CommandUse {
  command: CheckCommand;
  runCount: number;
  failed: boolean;
  /** Whether a filter reduced the output, after which agents often rerun the command to see another part. */
  isOutputFiltered: boolean;
  checkNumber: number;
  editNumber: number;
  roundNumber: number;
  /** The number of checks before the command in its latest round. */
  indexInRound: number;
  /** The decayed fraction of rounds that ran the command, as of `roundNumber`. */
  roundFrequency: number;
}

const maxCommandUses = 40;
const maxEditedPaths = 8;
const maxUneditedNames = 20;
const roundDecayRate = 0.3;

/** The agent's activity in one worktree. A round is a sequence of edits and the checks that follow them. */
export class WorktreeActivity {
  /** By command id, latest last. */
  readonly uses = new BoundedMap<string, CommandUse>(maxCommandUses);
  /** Latest first. */
  readonly usesByClass: Record<CheckClass, CommandUse[]> = { test: [], lint: [], typecheck: [], build: [] };
  latestUse: CommandUse | undefined;
  signature: CallSignature = 'start';
  previousSignature: CallSignature = 'start';
  recentSignatures: readonly CallSignature[] = ['start'];
  /** Relative to the worktree, latest last. */
  editedPaths: readonly string[] = [];
  /** The selectors of the latest edited path. */
  editedSelectors: readonly string[] = [];
  isRepeatedEdit = false;
  /** The names of files that were read, or reported in a failure, and have not been edited since. */
  uneditedNames = { read: new Set<string>(), reported: new Set<string>() };
  /** The latest shell line that contained checks. */
  latestLine = { checkCount: 0, hasSearchFilter: false, outputLength: 0, reportedFileCount: 0 };
  editCount = 0;
  checkCount = 0;
  roundCount = 0;
  editsSinceCheck = 0;
  editsInLastRound = 0;
  checksSinceEdit = 0;
  callsSinceEdit = 0;
  callsSinceCheck = 0;
  callsSincePrompt = 0;
  /** The fraction of recent edits that a check followed. */
  checkedEditRate = 0.2;
  /** The fraction of recent checks that this session had run before. */
  repeatRate = 0.5;

  recordSignature(signature: CallSignature): void {
    this.previousSignature = this.signature;
    this.signature = signature;
    this.recentSignatures = appendSignature(this.recentSignatures, signature);
    this.callsSinceEdit++;
    this.callsSinceCheck++;
    this.callsSincePrompt = signature === 'prompt' ? 0 : this.callsSincePrompt + 1;
  }

  recordEdit(paths: readonly string[]): void {
    if (this.editCount > 0) this.checkedEditRate += 0.15 * (Number(this.checksSinceEdit > 0) - this.checkedEditRate);
    const latestPaths = paths.slice(-maxEditedPaths);
    this.isRepeatedEdit = latestPaths.at(-1) === this.editedPaths.at(-1);
    this.editedPaths = [...this.editedPaths.filter((path) => !latestPaths.includes(path)), ...latestPaths].slice(
      -maxEditedPaths,
    );
    this.editedSelectors = this.editedPaths.slice(-1).flatMap(listPathSelectors);
    for (const names of Object.values(this.uneditedNames)) for (const path of latestPaths) names.delete(basename(path));
    this.editCount++;
    this.editsSinceCheck++;
    this.checksSinceEdit = 0;
    this.callsSinceEdit = 0;
  }

  recordRead(paths: readonly string[]): void {
    const { read } = this.uneditedNames;
    for (const path of paths) if (read.size < maxUneditedNames) read.add(basename(path));
  }

  recordLineStart({ checks, line }: ShellCall): void {
    const hasSearchFilter = /\| *(grep|rg) /.test(line);
    this.latestLine = { checkCount: checks.length, hasSearchFilter, outputLength: 0, reportedFileCount: 0 };
    this.uneditedNames.read.clear();
  }

  recordLineEnd(output: string, failed: boolean): void {
    const names = failed ? output.slice(-2000).match(/[\w.-]{1,80}\.[a-z]{1,4}(?=[:(]\d)/g) : [];
    this.uneditedNames.reported = new Set(names);
    this.latestLine.outputLength = output.length;
    this.latestLine.reportedFileCount = this.uneditedNames.reported.size;
  }

  recordCheck(command: CheckCommand): void {
    if (this.checksSinceEdit === 0) {
      this.roundCount++;
      this.editsInLastRound = this.editsSinceCheck;
    }
    const previousUse = this.uses.get(command.id);
    const isSameRound = previousUse?.roundNumber === this.roundCount;
    this.repeatRate += 0.2 * (Number(previousUse !== undefined) - this.repeatRate);
    this.latestUse = {
      command,
      runCount: (previousUse?.runCount ?? 0) + 1,
      failed: false,
      isOutputFiltered: command.check.sink === 'pipe',
      checkNumber: ++this.checkCount,
      editNumber: this.editCount,
      roundNumber: this.roundCount,
      indexInRound: isSameRound ? previousUse.indexInRound : this.checksSinceEdit,
      roundFrequency: this.getRoundFrequency(previousUse) + (isSameRound ? 0 : roundDecayRate),
    };
    this.uses.set(command.id, this.latestUse);
    for (const uses of Object.values(this.usesByClass)) uses.length = 0;
    for (const use of this.uses.values()) this.usesByClass[use.command.check.class].unshift(use);
    this.checksSinceEdit++;
    this.editsSinceCheck = 0;
    this.callsSinceCheck = 0;
  }

  getRoundFrequency(use: CommandUse | undefined): number {
    return use ? use.roundFrequency * (1 - roundDecayRate) ** (this.roundCount - use.roundNumber) : 0;
  }
}

/** Returns the words by which a command may select `path`: its name without a test suffix, and its directory. */
function listPathSelectors(path: string): string[] {
  const stem = basename(path).replace(/[._](test|spec)\b.*|\.\w+$/, '');
  return dirname(path) === '.' ? [stem] : [stem, dirname(path)];
}
