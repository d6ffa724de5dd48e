import { dirname } from 'node:path';
import type { Check, CheckClass, LineCheck, ShellCall } from '../engine/operation.ts';
import { type ChangedPaths, getCommandChanges } from './changes.ts';
import {
  changesShellState,
  exposesShellFunctions,
  findActivateScript,
  findAmbiguousCommands,
  getInterceptability,
} from './interception.ts';
import { parseInvocation } from './invocation.ts';
import { isReadOnlyCommand } from './read-only.ts';
import { classifyInvocation, isCheckClass } from './role.ts';
import { parseSimpleCommands, resolveWordPath, type SimpleCommand } from './simple-commands.ts';

/** Parses the checks and the effect of a shell `line`. An unparsable line has no checks and an unknown effect. */
export function parseShellCall(line: string, cwd: string): ShellCall {
  const simpleCommands = parseSimpleCommands(line, cwd);
  if (!simpleCommands) return { kind: 'shell', line, cwd, checks: [], effect: 'unknown' };

  const checks: LineCheck[] = [];
  const changes: ChangedPaths = [];
  let canInstallFunction = !simpleCommands.some(exposesShellFunctions);
  const ambiguousCommands = findAmbiguousCommands(simpleCommands);
  let followsFileChange = false;
  let leadingCheckCount: number | undefined;
  const classifiedCommands = simpleCommands.map((command) => {
    const invocation = parseInvocation(command.argv);
    return { step: command, invocation, role: classifyInvocation(invocation) };
  });
  const lastCheckIndex = classifiedCommands.findLastIndex(({ role }) => isCheckClass(role));
  for (const [index, { step: command, invocation, role }] of classifiedCommands.entries()) {
    if (isCheckClass(role)) {
      const interceptability =
        canInstallFunction && !ambiguousCommands.has(command)
          ? getInterceptability(command)
          : { isInterceptable: false };
      checks.push({ check: createCheck(command, role, cwd), ...interceptability, followsFileChange });
    }
    // In `fmt && lint` the formatter often changes nothing, and the lookup validates the job's files in any case.
    const mayBeNoOp = role === 'fixer' && index < lastCheckIndex;
    if (command.redirectPaths.length > 0 || !(isCheckClass(role) || mayBeNoOp || isSideEffectFree(command)))
      leadingCheckCount ??= checks.length;
    const changedPaths = [...command.redirectPaths, ...(mayBeNoOp ? [] : getCommandChanges(command, invocation, role))];
    for (const path of changedPaths) changes.push(path);
    followsFileChange ||= changedPaths.some((path) => path === undefined || !isTemporaryPath(path, cwd));
    canInstallFunction &&= !changesShellState(command);
  }

  const effect = changes.length > 0 ? 'files' : simpleCommands.every(isSideEffectFree) ? 'none' : 'unknown';
  const call = { kind: 'shell', line, cwd, checks, leadingCheckCount, effect } as const;
  const paths = changes.filter((path) => path !== undefined);
  return paths.length === 0 || paths.length < changes.length ? call : { ...call, paths: [...new Set(paths)] };
}

/**
 * Parses `text` as a check: one simple command without expansions, optionally after `cd`. A pinned command has its
 * class set by the user, so with `pinnedClass` the command need not be recognised.
 */
export function parseCheck(text: string, cwd: string, pinnedClass?: CheckClass): Check | undefined {
  const simpleCommands = parseSimpleCommands(text, cwd) ?? [];
  const command = simpleCommands.at(-1);
  if (
    !command ||
    !simpleCommands.slice(0, -1).every(({ argv }) => argv[0] === 'cd') ||
    !getInterceptability(command).isInterceptable
  )
    return undefined;
  const role = classifyInvocation(parseInvocation(command.argv));
  if (isCheckClass(role)) return createCheck(command, pinnedClass ?? role, cwd);
  return role === undefined && pinnedClass ? createCheck(command, pinnedClass, cwd) : undefined;
}

/** Returns the argv of every simple command in `line`, or `undefined` if any word needs shell expansion. */
export function parseLiteralCommands(line: string): string[][] | undefined {
  const simpleCommands = parseSimpleCommands(line, '/');
  if (!simpleCommands || simpleCommands.some(({ unexpanded }) => unexpanded.size > 0)) return undefined;
  return simpleCommands.map(({ argv }) => argv).filter((argv) => argv.length > 0);
}

/** Returns the directories that `line` adds to PATH by activating virtual environments. */
export function listActivatedDirectories(line: string, cwd: string): string[] {
  return (parseSimpleCommands(line, cwd) ?? []).flatMap((command) => {
    const script = findActivateScript(command);
    const path = script && resolveWordPath(script, command);
    return path ? dirname(path) : [];
  });
}

function createCheck(
  { argv, env, cwd, stdout, stderr, text }: SimpleCommand,
  checkClass: CheckClass,
  lineCwd: string,
): Check {
  const streams = stdout === stderr ? 'merged' : 'split';
  return { kind: 'check', class: checkClass, argv, env, cwd: cwd ?? lineCwd, streams, sink: stdout.kind, text };
}

/** Whether `path` is in a temporary directory and `cwd` is not. Agents write logs there, which no check reads. */
export function isTemporaryPath(path: string, cwd: string): boolean {
  const tempDirectoryPattern = /^(\/private)?\/(tmp|var\/folders)\//;
  return tempDirectoryPattern.test(path) && !tempDirectoryPattern.test(cwd);
}

function isSideEffectFree({ argv, env, unexpanded }: SimpleCommand): boolean {
  // A variable such as PATH or GIT_EXTERNAL_DIFF can make any program execute arbitrary code.
  if (Object.keys(env).some((name) => /^(?!LC_|LANG$|NO_COLOR$|TZ$)[A-Z]|^path$/.test(name))) return false;
  return argv.length === 0 || isReadOnlyCommand(argv, unexpanded.size === 0);
}
