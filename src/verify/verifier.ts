import type { CallId } from '../engine/events.ts';
import { type Check, type CheckClass, getCacheKey, type ShellCall } from '../engine/operation.ts';
import type { CheckSettings } from '../engine/settings.ts';
import type { Host } from '../host/host.ts';
import { isWithin } from '../platform/files.ts';
import { findWorktree } from '../platform/git.ts';
import { listAncestorDirectories } from '../shell/manifests.ts';
import { resolveChecks } from '../shell/project-checks.ts';
import { parseCheck } from '../shell/shell-call.ts';
import { quoteWord } from '../util/text.ts';
import { createVerifyError, type VerifyResponse, type VerifyResult } from './tool.ts';

/** Returns the pinned command, or else that of the manifest nearest to `cwd`. Excluded commands run on demand. */
export function findVerifier(kind: CheckClass, cwd: string, settings: CheckSettings): Check | undefined {
  const root = findWorktree(cwd) ?? cwd;
  const directories =
    settings.pin[kind] === undefined
      ? [...listAncestorDirectories(cwd)].filter((directory) => isWithin(directory, root))
      : [root];
  for (const directory of directories) {
    const match = resolveChecks(directory, { ...settings, exclude: [] }).find((check) => check.class === kind);
    // The tool merges stdout and stderr, so a pin's redirections are dropped.
    if (match) return parseCheck(match.text, match.cwd, kind);
  }
  return undefined;
}

export function isVerifier(check: Check, cwd: string, settings: CheckSettings): boolean {
  const verifier = findVerifier(check.class, cwd, settings);
  return verifier !== undefined && getCacheKey(verifier) === getCacheKey(check);
}

export function createNoVerifierResponse(kind: CheckClass, cwd: string, { pin }: CheckSettings): VerifyResponse {
  const excludedBehaviours = 'watches, serves, deploys, installs or fixes';
  return createVerifyError(
    pin[kind] === undefined
      ? `This project has no ${kind} command: the manifests in ${cwd} offer none, or only one that ${excludedBehaviours}. ` +
          `Nothing was run. The user can name one as checks.pin.${kind} in Speculate's config.`
      : `The pinned ${kind} command is not one simple command, or is one that ${excludedBehaviours}. Nothing was run. ` +
          `The user can change checks.pin.${kind} in Speculate's config.`,
  );
}

/** Returns the shell call that runs `check` from `cwd` without changing the shell's directory. */
export function createVerifierCall(check: Check, cwd: string): ShellCall {
  const line = check.cwd === cwd ? check.text : `(cd ${quoteWord(check.cwd)} && ${check.text})`;
  return {
    kind: 'shell',
    line,
    cwd,
    checks: [{ check, isInterceptable: true, followsFileChange: false }],
    effect: 'unknown',
  };
}

export function getVerifyTiming(host: Host, id: CallId, waitedMs: number): Pick<VerifyResult, 'source' | 'durationMs'> {
  const servedCall = host.servedCalls.get(id);
  return servedCall ? { source: servedCall.type, durationMs: servedCall.ms } : { source: 'run', durationMs: waitedMs };
}
