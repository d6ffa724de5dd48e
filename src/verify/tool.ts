// The verify tool's definition and responses. Claude Code's mod also loads this file, so no Node API is available.
import { type CheckClass, checkClasses } from '../engine/operation.ts';
import { toObject } from '../util/json.ts';

export const verifyTool = {
  name: 'prefetch_verify',
  description:
    "Runs the project's own test, lint, type-check or build command on the files as they are now, and returns the " +
    'command, its exit code, duration and output. The command is often started early, so this can be quicker than ' +
    'the shell. Call it once your edits are written.',
  inputSchema: {
    type: 'object',
    properties: { kind: { type: 'string', enum: checkClasses, description: 'Which command to run.' } },
    required: ['kind'],
    additionalProperties: false,
  },
} as const;

/** A failing check is a normal response. `isError` means that the command produced no result. */
export type VerifyResponse = { text: string; isError: boolean };

export interface VerifyResult {
  command: string;
  exitCode: number;
  /** The run time of the command, which exceeds the call's latency for a hit or a join. */
  durationMs: number;
  source: 'hit' | 'join' | 'run';
  output: string;
}

/** The time limit of an on-demand run. */
export const verifyTimeoutMs = 30 * 60_000;
/** More of the tail is kept, because test runners print failures and totals at the end. */
const [headChars, tailChars] = [4000, 16_000];

export function parseCheckKind(args: unknown): CheckClass | undefined {
  return checkClasses.find((kind) => kind === toObject(args).kind);
}

export function createVerifyError(text: string): VerifyResponse {
  return { text, isError: true };
}

export const invalidKindResponse = createVerifyError(`"kind" must be one of ${checkClasses.join(', ')}.`);

export function toVerifyResponse({ command, exitCode, durationMs, source, output }: VerifyResult): VerifyResponse {
  const omittedCount = output.length - headChars - tailChars;
  const truncatedOutput =
    omittedCount > 0
      ? `${output.slice(0, headChars)}\n[${omittedCount} characters omitted]\n${output.slice(-tailChars)}`
      : output;
  const result: VerifyResult = {
    command,
    exitCode,
    durationMs: Math.round(durationMs),
    source,
    output: truncatedOutput,
  };
  return { text: JSON.stringify(result), isError: false };
}

export function toMcpResult({ text, isError }: VerifyResponse): object {
  return { content: [{ type: 'text', text }], isError };
}
