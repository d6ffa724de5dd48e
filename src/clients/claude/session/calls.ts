import { resolve } from 'node:path';
import type { Call } from '../../../engine/operation.ts';
import { parseShellCall } from '../../../shell/shell-call.ts';
import type { ToolUse } from '../protocol.ts';
import { getInputPath, getToolKind, isReadOnlySubagent } from '../tools.ts';

/** Converts a call of a built-in tool to the engine's `Call`. */
export function toBuiltInCall({ tool, input, cwd, partial }: Omit<ToolUse, 'id'>): Call {
  const path = getInputPath(input);
  const paths = path === undefined ? [] : [resolve(cwd, path)];
  const unknownCommand = { kind: 'shell', line: '', cwd, checks: [], effect: 'unknown' } as const;
  switch (getToolKind(tool)) {
    case 'shell': {
      if (partial || typeof input.command !== 'string') return unknownCommand;
      const call = parseShellCall(input.command, cwd);
      if (!input.run_in_background) return call;
      // The agent does not wait for a background command, and reads its output incrementally.
      return { ...call, checks: call.checks.map((entry) => ({ ...entry, isInterceptable: false })), background: true };
    }
    case 'opaque':
      return unknownCommand;
    case 'edit':
      return { kind: 'edit', paths };
    case 'read':
    case 'search':
      return { kind: 'look', paths };
    case 'subagent':
      return { kind: 'subagent', readOnly: isReadOnlySubagent(input) };
    default:
      return { kind: 'other' };
  }
}
