import {
  createVerifyError,
  invalidKindResponse,
  parseCheckKind,
  type VerifyResponse,
  verifyTimeoutMs,
} from '../../../verify/tool.ts';
import type { ModApi, ToolEvent, ToolResult } from './api.ts';
import type { SidecarConnection } from './sidecar-connection.ts';

const sidecarUnavailableResponse = createVerifyError(
  'Speculate is not running in this session. Run the command with the Bash tool.',
);

/** Serves `prefetch_verify` with a Bash call of the agent, so that rules, the sandbox and interception all apply. */
export class VerifyHandler {
  /** The shell line of each open call, and the id of its Bash call. */
  readonly #openCalls = new Set<{ line: string; id?: string }>();

  /** Whether the mod's call `id` belongs to `prefetch_verify`. Such a call is real, and not a prefetch. */
  isVerifyCall(id: string, command: unknown): boolean {
    const calls = [...this.#openCalls];
    if (calls.some((call) => call.id === id)) return true;
    const unmatchedCall = calls.find((call) => call.id === undefined && call.line === command);
    if (unmatchedCall) unmatchedCall.id = id;
    return unmatchedCall !== undefined;
  }

  async handleCall(
    api: ModApi,
    sidecar: SidecarConnection,
    event: ToolEvent,
    signal: AbortSignal,
  ): Promise<VerifyResponse & Pick<ToolResult, 'context'>> {
    const kind = parseCheckKind(event);
    if (!kind) return invalidKindResponse;
    const line =
      (await sidecar.request(signal, 'verifier', kind, await api.session.cwd())) ?? sidecarUnavailableResponse;
    if (typeof line !== 'string') return line;
    const call: { line: string; id?: string } = { line };
    const input = { command: line, description: `Run the project's ${kind} command`, timeout: verifyTimeoutMs };
    const agentId = typeof event.agentId === 'string' ? event.agentId : undefined;
    const startedAt = Date.now();
    this.#openCalls.add(call);
    const bashResult = await api.agent
      .call({ tool: 'Bash', input, agentId }, { signal })
      .catch((error): ToolResult => ({ deny: String(error) }))
      .finally(() => this.#openCalls.delete(call));
    const exitResult = parseExitResult(bashResult);
    if (!exitResult) return createVerifyError(`\`${line}\` returned no result: ${bashResult.deny ?? bashResult.text}`);
    const response = await sidecar.request(signal, 'verified', call.id ?? '', line, exitResult, Date.now() - startedAt);
    // Without the sidecar's summary, the command's output is still valid.
    return { ...(response ?? { text: bashResult.text ?? '', isError: false }), context: bashResult.context };
  }
}

/** Returns undefined if the command was denied or has not exited. */
function parseExitResult({
  result,
  text = '',
  isError,
  deny,
}: ToolResult): { exitCode: number; output: string } | undefined {
  const { backgroundTaskId, interrupted } = (result ?? {}) as { backgroundTaskId?: string; interrupted?: boolean };
  if (deny !== undefined || backgroundTaskId || interrupted) return undefined;
  if (!isError) return { exitCode: 0, output: text };
  const [, code, output = ''] = text.match(/^Exit code (\d+)\n?(.*)$/s) ?? [];
  return code === undefined ? undefined : { exitCode: Number(code), output };
}
