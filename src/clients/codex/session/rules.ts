import { execFile } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { computeFileFingerprint } from '../../../platform/files.ts';
import { parseInvocation } from '../../../shell/invocation.ts';
import { memoize } from '../../../util/collections.ts';
import { getErrorCode } from '../../../util/errors.ts';
import { findLayerDirectory, type ResolvedConfig, type ServerEntry } from '../config.ts';

/** `allow` also runs a command outside the sandbox. */
export type RuleDecision = 'allow' | 'prompt' | 'forbidden' | undefined;

/** Lists every file that Codex loads rules from. A project's rules apply only once the project is trusted. */
export function listRuleFiles({ layers }: ResolvedConfig, ignoresRules = false): string[] {
  const activeLayers = layers.filter(
    ({ name, disabledReason }) => !disabledReason && !(ignoresRules && /^(user|profile|project)$/.test(name.type)),
  );
  return [...new Set(activeLayers.map(findLayerDirectory))].flatMap((directory) =>
    directory ? listDirectoryRules(join(directory, 'rules')) : [],
  );
}

/**
 * Evaluates the rules in `files` for `argv` with `codex execpolicy`. Stricter than Codex, which inspects neither the
 * command behind a wrapper such as `timeout` nor a line with a redirect. Rejects if the rules cannot be read.
 */
export async function evaluateRules(
  binary: string,
  files: readonly string[],
  argv: readonly string[],
): Promise<RuleDecision> {
  if (files.length === 0) return undefined;
  const { args } = parseInvocation(argv);
  const startIndexes = argv.slice(0, Math.max(1, argv.length - args.length)).keys();
  const suffixes = [...startIndexes]
    .map((start) => argv.slice(start))
    .filter(([word], index) => index === 0 || /^[^-]/.test(word ?? ''));
  const fingerprint = computeFileFingerprint(files);
  const decisions = await Promise.all(suffixes.map((suffix) => runExecPolicyCheck(binary, files, suffix, fingerprint)));
  return decisions.find((decision) => decision && decision !== 'allow') ?? decisions[0];
}

const runExecPolicyCheck = memoize(
  async (
    binary: string,
    files: readonly string[],
    argv: readonly string[],
    _fingerprint: string,
  ): Promise<RuleDecision> => {
    const ruleFlags = files.flatMap((file) => ['--rules', file]);
    // The values of `env NAME=value` may be secrets, and must not appear on a command line.
    const words = argv.map((word) =>
      word.replace(/^(\w+=).*/s, (assignment, name) => (argv[0] === 'env' ? name : assignment)),
    );
    const args = ['execpolicy', 'check', ...ruleFlags, '--resolve-host-executables', '--', ...words];
    const { stdout } = await promisify(execFile)(binary, args, { timeout: 30_000 });
    return JSON.parse(stdout).decision;
  },
  (...key) => JSON.stringify(key),
);

function listDirectoryRules(dir: string): string[] {
  try {
    return readdirSync(dir)
      .filter((name) => name.endsWith('.rules'))
      .map((name) => join(dir, name));
  } catch (error) {
    if (['ENOENT', 'ENOTDIR'].includes(getErrorCode(error) ?? '')) return [];
    throw error;
  }
}

/** Whether Codex calls `tool` without approval. `readOnly` is the server's annotation. */
export function isAutoApproved(entry: ServerEntry, tool: string, readOnly: boolean): boolean {
  const toolConfig = entry.tools?.[tool];
  if (entry.enabled === false || toolConfig?.enabled === false || entry.disabled_tools?.includes(tool)) return false;
  if (entry.enabled_tools && !entry.enabled_tools.includes(tool)) return false;
  const mode = toolConfig?.approval_mode ?? entry.default_tools_approval_mode ?? 'auto';
  return mode === 'approve' || (readOnly && ['auto', 'writes'].includes(mode));
}

/** Lists the names that hooks may receive for `tool`. With an empty `tool`, lists the prefixes of the server's tools. */
export function listHookToolNames(server: string, tool: string): string[] {
  const name = `mcp__${server}__${tool}`;
  return [name, name.replace(/\W/g, '_')];
}
