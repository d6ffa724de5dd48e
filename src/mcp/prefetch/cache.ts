import type { FailureReason } from '../../engine/failure.ts';
import type { JobId } from '../../engine/job.ts';
import { type CacheKey, getCacheKey, type JsonObject, type McpRead } from '../../engine/operation.ts';
import type { RunOutcome } from '../../runner/runner.ts';
import { extractText } from '../../util/json.ts';
import type { InternalRequests } from '../jsonrpc/internal-requests.ts';
import { exceedsMaxDepth, parseBytes, splitMembers } from '../jsonrpc/json-bytes.ts';
import { errorCodes, findErrorCode, type Message, type RpcResponse } from '../jsonrpc/message.ts';
import type { RequestContext } from '../jsonrpc/request-context.ts';

/** Far exceeds the result size that a model receives. Larger members are relayed without being decoded. */
const maxDecodedBytes = 512 * 2 ** 10;

const maxCachedBytes = 64 * 2 ** 20;
/** Timeouts for the host's approval of a finished and of a running prefetch. On timeout, the real call is sent. */
const approvalTimeoutMs = 500;
const joinTimeoutMs = 60_000;

/** The connection and request context with which prefetches are sent. */
export interface PrefetchRoute {
  internalRequests: InternalRequests;
  context: RequestContext;
}

interface PrefetchEntry {
  key: CacheKey;
  response?: RpcResponse;
  /** Cancels the request, if still open. */
  abort(reason: FailureReason): void;
  /** The real call that waits for this entry. */
  lookup?: { timer: NodeJS.Timeout; onComplete(response: RpcResponse | undefined): void };
}

/** Returns the predictor's input: the result's text blocks, or else its structured content. */
function getResultText({ content, structuredContent }: JsonObject): string {
  const text = extractText(content);
  const isJson = /^\s*[[{]/.test(text);
  return (!isJson && structuredContent ? JSON.stringify(structuredContent) : text).slice(0, maxDecodedBytes);
}

/** Servers report the errors of their backing service as plain text. */
export function classifyErrorText(text: string): FailureReason {
  if (/\b429\b|rate.?limit|too many requests|quota exceeded/i.test(text)) return 'rate-limited';
  return /\b401\b|unauthori[sz]ed|unauthenticated|bad credentials/i.test(text) ? 'unauthorized' : 'error';
}

/** Only a complete result without an error may be served. */
function classifyResult(result: JsonObject): RunOutcome {
  const { isError, resultType = 'complete', task } = result;
  if (resultType === 'input_required') return { failure: { reason: 'interactive' } };
  if (resultType !== 'complete' || task) return { failure: { reason: 'error' } };
  return isError
    ? { failure: { reason: classifyErrorText(getResultText(result)) } }
    : { result: getResultText(result) };
}

export function classifyResponse(response: Message): RunOutcome {
  const result = response.fields.get('result');
  if (!result || response.fields.has('error')) return { failure: { reason: classifyErrorResponse(response) } };
  if (exceedsMaxDepth(result)) return { failure: { reason: 'limit' } };
  const members = [...splitMembers(result)].filter(([, bytes]) => bytes.length <= maxDecodedBytes);
  return classifyResult(Object.fromEntries(members.map(([name, bytes]) => [name, parseBytes(bytes) ?? null])));
}

function classifyErrorResponse(response: Message): FailureReason {
  if (response.status === 401 || response.status === 403) return 'unauthorized';
  if (response.status === 429) return 'rate-limited';
  if (findErrorCode(response) === errorCodes.urlElicitation) return 'interactive';
  return classifyErrorText(response.fields.get('error')?.toString('utf8', 0, maxDecodedBytes) ?? '');
}

/** Running prefetches and the responses of finished ones. All were sent on the same route. */
export class PrefetchCache {
  readonly #entries = new Map<JobId, PrefetchEntry>();

  get size(): number {
    return this.#entries.size;
  }

  startPrefetch(jobId: JobId, read: McpRead, { internalRequests, context }: PrefetchRoute): Promise<RunOutcome> {
    return new Promise((resolve) => {
      const id = internalRequests.send('tools/call', { name: read.tool, arguments: read.args }, context, {
        onPrompt: () => this.drop(jobId, 'interactive'),
        onResponse: (response) => {
          const outcome = classifyResponse(response);
          if ('failure' in outcome) return this.drop(jobId, outcome.failure.reason);
          if (this.#countCachedBytes() + response.bytes.length > maxCachedBytes) return this.drop(jobId, 'limit');
          entry.response = response;
          if (entry.lookup) {
            clearTimeout(entry.lookup.timer);
            entry.lookup.timer = this.#startHostTimeout(approvalTimeoutMs);
          }
          resolve(outcome);
        },
      });
      const entry: PrefetchEntry = {
        key: getCacheKey(read),
        abort(reason) {
          internalRequests.cancel(id);
          resolve({ failure: { reason } });
        },
      };
      this.#entries.set(jobId, entry);
    });
  }

  /** Returns the job that can serve `read`. */
  findJob(read: McpRead): JobId | undefined {
    for (const [jobId, { key, lookup }] of this.#entries) if (!lookup && key === getCacheKey(read)) return jobId;
    return undefined;
  }

  /**
   * Calls `onComplete` once: with the response if the host approves `jobId`, or with undefined when the entry is
   * dropped. Dropping is synchronous, so a waiting read is still sent before the write that invalidates its prefetch.
   */
  awaitApproval(
    jobId: JobId,
    approval: Promise<JobId | undefined>,
    onComplete: (response: RpcResponse | undefined) => void,
  ): void {
    const entry = this.#entries.get(jobId) as PrefetchEntry;
    entry.lookup = { onComplete, timer: this.#startHostTimeout(entry.response ? approvalTimeoutMs : joinTimeoutMs) };
    void approval.then((approvedJobId) => this.#remove(jobId, 'interrupted', approvedJobId === jobId));
  }

  drop(jobId: JobId, reason: FailureReason = 'interrupted'): void {
    this.#remove(jobId, reason, false);
  }

  dropAll(reason: FailureReason): void {
    for (const jobId of this.#entries.keys()) this.drop(jobId, reason);
  }

  #remove(jobId: JobId, reason: FailureReason, shouldServe: boolean): void {
    const entry = this.#entries.get(jobId);
    if (!entry) return;
    this.#entries.delete(jobId);
    entry.abort(reason);
    clearTimeout(entry.lookup?.timer);
    entry.lookup?.onComplete(shouldServe ? entry.response : undefined);
  }

  /** The timeout drops all entries, so that only one call waits for an unresponsive host. */
  #startHostTimeout(timeoutMs: number): NodeJS.Timeout {
    return setTimeout(() => this.dropAll('observation-lost'), timeoutMs);
  }

  #countCachedBytes(): number {
    return [...this.#entries.values()].reduce((sum, { response }) => sum + (response?.bytes.length ?? 0), 0);
  }
}
