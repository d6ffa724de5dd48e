import { realpathSync } from 'node:fs';
import type { AgentEvent } from '../../../engine/events.ts';
import type { Call } from '../../../engine/operation.ts';
import type { Settings } from '../../../engine/settings.ts';
import type { SessionHandle } from '../../../host/ipc/election.ts';
import { parseShellCall } from '../../../shell/shell-call.ts';
import { asString, extractText, type Json, type JsonObject, toObject } from '../../../util/json.ts';
import { createVerifyError, type VerifyResponse } from '../../../verify/tool.ts';
import { CodexConfigCache } from '../config.ts';
import { openCodexSession } from '../session/open-session.ts';
import { maxResultChars, type ThreadUpdate } from '../session/threads.ts';
import { parseItemCall, parseItemResult, type ToolCall } from '../tools.ts';
import { AppServerClient } from './client.ts';

/** Converts the `item` of an `item/started` or `item/completed` notification to an engine event. */
function toAgentEvent(method: string, item: JsonObject, cwd: string, isRoot: boolean): AgentEvent | undefined {
  const isStart = method === 'item/started';
  if (item.type === 'userMessage')
    return isStart && isRoot ? { type: 'prompt', text: extractText(item.content) } : undefined;
  const toolCall = parseItemCall(item, cwd);
  if (!toolCall) return undefined;
  const [id, call] = [String(item.id), toEngineCall(toolCall)];
  if (isStart) return { type: 'call-started', id, call };
  const result = parseItemResult(item);
  if (!result?.ran) return { type: 'call-denied', id, call };
  return {
    type: 'call-finished',
    id,
    failed: result.failed,
    result: asString(item.aggregatedOutput)?.slice(-maxResultChars),
  };
}

function toEngineCall(call: ToolCall): Call {
  if (call.kind === 'edit') return call;
  if (call.kind === 'mcp' && !call.readOnly) return { ...call, args: {}, readOnly: false };
  if (call.kind !== 'shell') return { kind: 'other' };
  const shellCall = parseShellCall(call.line, call.cwd);
  // A notification does not block the command, so the shell function cannot be installed in time.
  return { ...shellCall, checks: shellCall.checks.map((part) => ({ ...part, isInterceptable: false })) };
}

/** The notifications that `AppServerSessions` needs. */
export const observedNotifications: readonly Json[] = [
  ...['started', 'settings/updated', 'closed', 'archived', 'deleted'].map((name) => `thread/${name}`),
  ...['turn', 'item'].flatMap((name) => [`${name}/started`, `${name}/completed`]),
];

const unavailableResponse = createVerifyError(
  'This tool is not available in this thread. Run the command with your shell tool.',
);

export interface AppServerSessionOptions {
  binary: string;
  /** The user's `-c` flags. */
  flags: readonly string[];
  settings: Settings;
  /** Requests the current sandbox of `thread` from the app server. */
  describeThread(thread: string): Promise<ThreadUpdate>;
}

interface RootSession {
  id: string;
  cwd: string;
  rolloutPath?: string;
  approvalPolicy?: Json;
  /** Opened at the first turn, because a client may open a thread only for display. */
  sessionHandle?: Promise<SessionHandle<AppServerClient> | undefined>;
  /** The ids of the open `prefetch_verify` calls. */
  verifyCallIds: Set<string>;
}

/** Runs one host for each root thread of an app server. A subagent's events go to the host of its root thread. */
export class AppServerSessions {
  readonly #options: AppServerSessionOptions;
  /** Keyed by thread id, including those of subagents. */
  readonly #sessions = new Map<string, RootSession>();

  constructor(options: AppServerSessionOptions) {
    this.#options = options;
  }

  /** Takes the result of `thread/start`, `thread/resume` or `thread/fork`. */
  onThreadOpened({ thread, cwd, approvalPolicy }: JsonObject): void {
    const { id, path, environments } = toObject(thread);
    const isRemote =
      Array.isArray(environments) &&
      environments.some((environment) => toObject(environment).environmentId !== 'local');
    if (typeof id !== 'string' || typeof cwd !== 'string' || isRemote) return;
    const session = this.#sessions.get(id) ?? { id, cwd, rolloutPath: asString(path), verifyCallIds: new Set() };
    this.#sessions.set(id, session);
    this.setApprovalPolicy(id, approvalPolicy);
  }

  setApprovalPolicy(thread: Json | undefined, policy: Json | undefined): void {
    const session = this.#sessions.get(String(thread));
    if (session && session.id === thread && policy) session.approvalPolicy = policy;
  }

  onNotification(method: string, params: JsonObject): void {
    const [item, thread] = [toObject(params.item), toObject(params.thread)];
    const session = this.#sessions.get(String(params.threadId ?? thread.parentThreadId));
    if (!session) return;
    const isRoot = params.threadId === session.id;
    const childThreadId = asString(item.agentThreadId ?? thread.id);
    if (childThreadId && !this.#sessions.has(childThreadId)) this.#sessions.set(childThreadId, session);
    if (method.startsWith('item/')) {
      const event = toAgentEvent(method, item, session.cwd, isRoot);
      if (event) this.#withClient(session, (client) => client.onNotification(event));
    }
    if (!isRoot) return;
    if (method === 'thread/settings/updated')
      this.setApprovalPolicy(session.id, toObject(params.threadSettings).approvalPolicy);
    else if (method === 'turn/started') {
      session.sessionHandle ??= this.#openHost(session).catch(() => undefined);
      this.#withClient(session, async (client) => client.onTurnStarted(await this.#readThreadUpdate(session)));
    } else if (method === 'turn/completed') {
      void this.#cancelCalls(session);
      this.#withClient(session, (client) => client.onNotification({ type: 'turn-ended' }));
    } else if (/^thread\/(closed|archived|deleted)$/.test(method)) void this.#closeSession(session);
  }

  async runVerifyCall({ threadId, callId, arguments: args = null }: JsonObject): Promise<VerifyResponse> {
    const [session, id] = [this.#sessions.get(String(threadId)), String(callId)];
    if (!session || session.id !== threadId) return unavailableResponse;
    session.verifyCallIds.add(id);
    try {
      const [sessionHandle, update] = await Promise.all([session.sessionHandle, this.#readThreadUpdate(session)]);
      const response = session.verifyCallIds.has(id) && (await sessionHandle?.handle({ ...update, verify: id, args }));
      return (response as VerifyResponse) || unavailableResponse;
    } catch {
      return unavailableResponse;
    } finally {
      session.verifyCallIds.delete(id);
    }
  }

  async close(): Promise<void> {
    await Promise.all([...new Set(this.#sessions.values())].map((session) => this.#closeSession(session)));
  }

  async #openHost({ id, cwd: threadCwd }: RootSession): Promise<SessionHandle<AppServerClient>> {
    const { binary, flags, settings } = this.#options;
    const cwd = realpathSync(threadCwd);
    const createConfigCache = () => new CodexConfigCache({ binary, cwd, flags });
    return openCodexSession(AppServerClient, { session: `codex-${id}`, settings, cwd, binary, createConfigCache });
  }

  async #readThreadUpdate(session: RootSession): Promise<ThreadUpdate> {
    const update = await this.#options.describeThread(session.id);
    return {
      ...update,
      thread: session.id,
      transcript_path: session.rolloutPath,
      approvalPolicy: session.approvalPolicy,
    };
  }

  /** Skips `action` if saved hooks made another process the host, because that process receives every event. */
  #withClient({ sessionHandle }: RootSession, action: (client: AppServerClient) => unknown): void {
    sessionHandle?.then((handle) => handle?.hosting && action(handle.hosting.client)).catch(() => {});
  }

  async #cancelCalls({ verifyCallIds, sessionHandle }: RootSession): Promise<void> {
    const ids = [...verifyCallIds];
    verifyCallIds.clear();
    await Promise.allSettled(ids.map(async (callId) => (await sessionHandle)?.handle({ cancel: callId })));
  }

  async #closeSession(session: RootSession): Promise<void> {
    for (const [thread, threadSession] of this.#sessions) if (threadSession === session) this.#sessions.delete(thread);
    await this.#cancelCalls(session);
    await (await session.sessionHandle)?.close().catch(() => {});
  }
}
