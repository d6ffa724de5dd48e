import { isDeepStrictEqual } from 'node:util';
import type { ShellCall } from '../../engine/operation.ts';
import { changesShellState, exposesShellFunctions } from '../../shell/interception.ts';
import { parseSimpleCommands } from '../../shell/simple-commands.ts';

// Pairing for a client that passes no call id to its shells. Each shell has a set of candidate calls, and is
// intercepted only in ways that are correct for every candidate. Nothing here depends on the client's wrapper text.

type CandidateCall = Pick<ShellCall, 'line' | 'cwd' | 'checks'>;

/**
 * Returns the calls whose words all occur, in order, in `script`, the `-c` argument of a shell. Quoting and inserted
 * text do not affect the result. The result is empty if the client encodes the line or passes the line by other means.
 */
export function findCallsInScript<T extends CandidateCall>(script: string, calls: readonly T[]): T[] {
  return calls.filter(({ line }) => {
    let offset = 0;
    return (line.match(/[A-Za-z0-9]+/g) ?? []).every((word) => {
      const index = script.indexOf(word, offset);
      offset = index + word.length;
      return index >= 0;
    });
  });
}

/** Whether a shell is handled identically for each of `calls`. */
export function areInterchangeable(calls: readonly CandidateCall[]): boolean {
  return calls.every(({ line, checks }) => line === calls[0]?.line && isDeepStrictEqual(checks, calls[0].checks));
}

/** Whether `line` cannot observe a shell function named `program`, except through its interceptable checks. */
export function toleratesFunction({ line, cwd, checks }: CandidateCall, program: string): boolean {
  // An empty `line` denotes a command that the adapter could not read.
  const commands = line === '' ? undefined : parseSimpleCommands(line, cwd);
  if (!commands) return false;
  if (
    commands.some(
      (command) =>
        exposesShellFunctions(command) || changesShellState(command) || command.unexpanded.has(command.argv[0] ?? ''),
    )
  )
    return false;
  const useCount = commands.filter(({ argv }) => argv.includes(program)).length;
  return (
    useCount === checks.filter(({ check, isInterceptable }) => isInterceptable && check.argv.includes(program)).length
  );
}
