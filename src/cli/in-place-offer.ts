import type { Key } from 'node:readline';
import type { Settings } from '../engine/settings.ts';
import { findWorkspace } from '../platform/git.ts';
import { type Grant, GrantStore } from '../store/grants.ts';
import { getErrorMessage } from '../util/errors.ts';
import { quoteWord } from '../util/text.ts';
import { inPlaceWarning, sanitizeText } from './output.ts';

interface InPlaceOffer {
  settings: Settings;
  cwd: string;
  /** The reason that isolation is unavailable, such as "bubblewrap is not installed". */
  reason: string;
  /** False for a launch that must not prompt even on a terminal, such as a client's print mode. */
  interactive?: boolean;
}

/** Prompts once per workspace for in-place grants. Without a terminal, prints once how to add them. */
export async function offerInPlace({ settings, cwd, reason, interactive = true }: InPlaceOffer): Promise<void> {
  const grantStore = new GrantStore(settings, findWorkspace(cwd));
  if (!settings.checks.enabled || grantStore.has({ kind: 'offer-answered' })) return;
  const canPrompt = interactive && process.stdin.isTTY && process.stderr.isTTY && !process.env.CI;
  const wasHintPrinted = grantStore.has({ kind: 'offer-mentioned' });
  if (wasHintPrinted && !canPrompt) return;

  const { createInPlaceGrant, formatGrantName, listOfferedChecks } = await import('../host/grant-rules.ts');
  const grants = listOfferedChecks(cwd, settings.checks).map(createInPlaceGrant);
  const commands = grants.map((grant) => sanitizeText(formatGrantName(grant)));
  if (canPrompt && grants.length > 0) {
    await saveGrants(grantStore, (await confirmInPlace(reason, commands)) ? grants : []);
  } else if (!wasHintPrinted) {
    console.error(
      `speculate: checks are not run speculatively here, because ${reason}. \`speculate doctor\` shows details, and ` +
        `\`speculate allow ${quoteWord(commands[0] ?? '<command>')}\` allows one to run in place.`,
    );
    await grantStore.record({ kind: 'offer-mentioned' });
  }
}

async function confirmInPlace(reason: string, commands: readonly string[]): Promise<boolean> {
  const { confirm } = await import('@clack/prompts');
  console.error(`Speculate cannot isolate checks here, because ${reason}.
These commands can still run speculatively, in place:

${commands.map((command) => `  ${command}`).join('\n')}

${inPlaceWarning}
Builds are not offered: a stale build can leave wrong outputs that look up to date.`);
  // The prompt treats Ctrl-C like Escape, but Ctrl-C must abort the launch.
  let isInterrupted = false;
  const onKey = (_text: string, key?: Key) => {
    isInterrupted ||= Boolean(key?.ctrl && key.name === 'c');
  };
  process.stdin.on('keypress', onKey);
  const message = 'Allow them in this workspace? (y/N)';
  const response = await confirm({ message, initialValue: false, output: process.stderr });
  process.stdin.off('keypress', onKey);
  if (isInterrupted) process.exit(130);
  return response === true;
}

async function saveGrants(grantStore: GrantStore, grants: readonly Grant[]): Promise<void> {
  try {
    await grantStore.add(...grants, { kind: 'offer-answered' });
    console.error('Saved for this workspace. `speculate allow` changes the grants.\n');
  } catch (error) {
    console.error(`speculate: no check will run in place. ${getErrorMessage(error)}`);
  }
}
