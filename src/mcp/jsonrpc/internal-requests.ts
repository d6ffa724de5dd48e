import { BoundedMap } from '../../util/collections.ts';
import { asString } from '../../util/json.ts';
import type { Upstream } from '../transport/upstream.ts';
import { findMember, parseBytes, splitMembers } from './json-bytes.ts';
import {
  createCancellation,
  createRequest,
  findStringParam,
  type Message,
  type RequestId,
  type RpcResponse,
} from './message.ts';
import { type RequestContext, serializeParams } from './request-context.ts';

/** After this time, a cancelled request without a response is assumed to have stopped. */
const cancellationGraceMs = 60_000;
const maxCancelledEntries = 256;

export interface InternalRequestHandlers {
  onResponse(response: RpcResponse): void;
  /** Called after the request was cancelled because it may have caused the server to prompt the user. */
  onPrompt?(): void;
}

/** Requests that Speculate adds to a connection. These have distinct ids, and are invisible to the client. */
export class InternalRequests {
  readonly #upstream: Upstream;
  /** Random, because the client may be another wrapper. */
  readonly #idPrefix = `"speculate-${Math.random().toString(36).slice(2, 10)}-`;
  readonly #openRequests = new Map<RequestId, InternalRequestHandlers & { context: RequestContext }>();
  /** The response to a cancelled request may still arrive, and may create a task. */
  readonly #cancelledRequests = new BoundedMap<RequestId, RequestContext>(maxCancelledEntries);
  readonly #cancelledTasks = new BoundedMap<string, true>(maxCancelledEntries);
  #sentCount = 0;
  #graceEndTime = 0;

  constructor(upstream: Upstream) {
    this.#upstream = upstream;
  }

  /** Whether the server may be processing an internal request. */
  get isActive(): boolean {
    return this.#openRequests.size > 0 || performance.now() < this.#graceEndTime;
  }

  ownsRequest(id: RequestId): boolean {
    return id.startsWith(this.#idPrefix);
  }

  /** Whether a server's request or notification refers to a task that an internal request created. */
  ownsTask(message: Message): boolean {
    if (this.#cancelledTasks.size === 0) return false;
    const taskId = message.method?.startsWith('notifications/tasks')
      ? findStringParam(message, 'taskId')
      : findStringParam(message, '_meta', 'io.modelcontextprotocol/related-task', 'taskId');
    return taskId !== undefined && this.#cancelledTasks.has(taskId);
  }

  send(method: string, params: object, context: RequestContext, handlers?: InternalRequestHandlers): RequestId {
    const id = `${this.#idPrefix}${++this.#sentCount}"`;
    if (handlers) this.#openRequests.set(id, { ...handlers, context });
    this.#upstream.send(createRequest(id, method, serializeParams(context, params), context.headers), true);
    return id;
  }

  sendAndWait(method: string, params: object, context: RequestContext): Promise<Message> {
    return new Promise((onResponse) => this.send(method, params, context, { onResponse }));
  }

  handleResponse(response: RpcResponse): void {
    const request = this.#openRequests.get(response.id);
    const context = request?.context ?? this.#cancelledRequests.get(response.id);
    this.#openRequests.delete(response.id);
    this.#cancelledRequests.delete(response.id);
    if (context) this.#cancelTask(response, context);
    request?.onResponse(response);
  }

  cancel(id: RequestId): void {
    const request = this.#openRequests.get(id);
    if (!request) return;
    this.#openRequests.delete(id);
    this.#cancelledRequests.set(id, request.context);
    this.#graceEndTime = performance.now() + cancellationGraceMs;
    this.#upstream.send(createCancellation(id, request.context.headers), true);
  }

  /** Cancels the request `causeId`. If the cause of the prompt is unknown, cancels every request with `onPrompt`. */
  cancelForPrompt(causeId: RequestId | undefined): void {
    for (const [id, { onPrompt }] of [...this.#openRequests]) {
      if (!onPrompt || (causeId ?? id) !== id) continue;
      this.cancel(id);
      onPrompt();
    }
  }

  /** A task outlives its request, and `notifications/cancelled` does not stop the task. */
  #cancelTask(response: RpcResponse, context: RequestContext): void {
    const taskId = getCreatedTaskId(response);
    if (taskId === undefined) return;
    this.#cancelledTasks.set(taskId, true);
    this.send('tasks/cancel', { taskId }, context);
  }
}

/** The tasks extension puts `taskId` in the result itself, and protocol 2025-11-25 in its `task` member. */
function getCreatedTaskId(response: RpcResponse): string | undefined {
  const result = splitMembers(response.fields.get('result'));
  const isTask = parseBytes(result.get('resultType')) === 'task';
  return asString(parseBytes(isTask ? result.get('taskId') : findMember(result.get('task'), 'taskId')));
}
