import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { AgentEvent, CallId } from '../../../engine/events.ts';
import {
  type Call,
  type Check,
  getCacheKey,
  type Json,
  type JsonObject,
  listOperations,
} from '../../../engine/operation.ts';
import { parseShellCall } from '../../../shell/shell-call.ts';
import { BoundedMap } from '../../../util/collections.ts';
import type { HookCall } from '../hooks.ts';
import type { CallResult } from '../tools.ts';
import { Rollout } from './rollout.ts';

/** A denied call returns at once, whereas a command yields only after at least this time. */
const minYieldTimeMs = 900;
const pollIntervalMs = 250;
/** The length of the tail of a check's output that the engine receives. */
export const maxResultChars = 16_000;

/** The thread's state, as reported with a hook or a `prefetch_verify` call. */
export type ThreadUpdate = Pick<HookCall, 'thread' | 'sandboxState' | 'codexExecutable'> & {
  transcript_path?: string | null;
  approvalPolicy?: Json;
};

/** The root agent or a subagent, as of its latest hook. */
export interface CodexThread {
  readonly id: string;
  rollout?: Rollout;
  sandboxState?: JsonObject;
  codexExecutable?: string;
  /** Set if an app server reported the policy. Otherwise the policy is read from the rollout. */
  approvalPolicy?: Json;
  /** The number of model requests that the thread has made. */
  responseCount: number;
  /** The rollout's `stdinWriteCount` at its last increase, and the index of the response with that write. */
  lastStdinWrite?: { count: number; responseIndex: number };
}

interface OpenCall {
  call: Call;
  thread: CodexThread;
  responseIndex: number;
  startedAt: number;
  /** The call's shell has connected to the host. */
  hasHandshake: boolean;
}

/**
 * Pairs the start of each call with its end. Codex sends no hook for a call that is denied or fails to start, and none
 * for a yielded command until the model polls. The end therefore comes from a hook or the rollout, whichever is first.
 */
export class ThreadTracker {
  /** The thread that acted last. */
  latestThread: CodexThread | undefined;
  readonly #emit: (event: AgentEvent) => void;
  readonly #threads = new Map<string, CodexThread>();
  readonly #openCalls = new Map<CallId, OpenCall>();
  /** Calls that were reported to the host as denied, and that may still be running. */
  readonly #suspendedCalls = new BoundedMap<CallId, OpenCall>(200);
  /** Open calls of `prefetch_verify`. */
  readonly #verifyCalls = new Set<{ thread: CodexThread; check: Check }>();
  #hasSeenHandshake = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(emit: (event: AgentEvent) => void) {
    this.#emit = emit;
  }

  updateThread(update: ThreadUpdate): CodexThread {
    const { thread: id, transcript_path: path, sandboxState, codexExecutable, approvalPolicy } = update;
    const thread = this.#threads.get(id) ?? { id, responseCount: 0 };
    if (path) thread.rollout ??= new Rollout(path);
    this.#threads.set(id, Object.assign(thread, { sandboxState, codexExecutable, approvalPolicy }));
    return thread;
  }

  /** Lists the threads whose open call contains `check`, or else the thread that will probably request `check`. */
  listRequestingThreads(check: Check): CodexThread[] {
    const containsCheck = ({ call }: OpenCall) =>
      listOperations(call).some((operation) => getCacheKey(operation) === getCacheKey(check));
    const verifyCalls = [...this.#verifyCalls].filter((entry) => getCacheKey(entry.check) === getCacheKey(check));
    const threads = [...[...this.#openCalls.values()].filter(containsCheck), ...verifyCalls].map(
      ({ thread }) => thread,
    );
    return threads.length > 0 || !this.latestThread ? threads : [this.latestThread];
  }

  /** Records that `thread` requests `check`, until the returned function is called. */
  addVerifyCall(thread: CodexThread, check: Check): () => void {
    const entry = { thread, check };
    this.latestThread = thread;
    this.#verifyCalls.add(entry);
    return () => this.#verifyCalls.delete(entry);
  }

  startCall(thread: CodexThread, id: CallId, call: Call): void {
    // The agent no longer waits for these calls, such as a server from an earlier response.
    this.#suspendCalls(thread, (openCall) => openCall.responseIndex < thread.responseCount && !openCall.hasHandshake);
    this.latestThread = thread;
    this.#openCalls.set(id, {
      call,
      thread,
      responseIndex: thread.responseCount,
      startedAt: performance.now(),
      hasHandshake: false,
    });
    this.#emit({ type: 'call-started', id, call, turn: `${thread.id}/${thread.responseCount}` });
  }

  /** A write to a running command's stdin fires no hook, and is therefore reported at the next call with a hook. */
  reportStdinWrites(): void {
    const runningCommands = [...this.#openCalls.values(), ...this.#suspendedCalls.values()].flatMap(
      ({ thread, call }) => (call.kind === 'shell' && call.effect !== 'none' ? { thread, cwd: call.cwd } : []),
    );
    const writingThreads = [...new Set(runningCommands.map(({ thread }) => thread))].filter(mayHaveWrittenStdin);
    const target = runningCommands.find(({ thread }) => writingThreads.includes(thread));
    if (!target) return;
    const id = `stdin-write-${randomUUID()}`;
    this.#emit({ type: 'call-started', id, call: parseShellCall('write_stdin', target.cwd) });
    this.#emit({ type: 'call-finished', id, failed: false });
  }

  findOpenCall(id: CallId): Call | undefined {
    return this.#openCalls.get(id)?.call;
  }

  recordHandshake(id: CallId): void {
    const openCall = this.#openCalls.get(id);
    if (openCall) openCall.hasHandshake = hasInterceptableCheck(openCall.call);
    this.#hasSeenHandshake = true;
  }

  async finishCall(id: CallId, output: unknown): Promise<void> {
    const openCall = this.#openCalls.get(id) ?? this.#suspendedCalls.get(id);
    if (!openCall) return;
    const { rollout } = openCall.thread;
    const isCheck = listOperations(openCall.call).length > 0;
    // Codex writes the exit code at about the time of the hook call.
    for (let attempt = 0; rollout?.read() && isCheck && !rollout.findResult(id) && attempt < 10; attempt++)
      await sleep(2);
    const callResult = rollout?.findResult(id);
    const result = isCheck && typeof output === 'string' ? output.slice(-maxResultChars) : undefined;
    this.#endCall(id, { ran: true, failed: callResult?.ran === true && callResult.failed }, result);
  }

  /** By the next model request, every call of the last response has ended, been denied, or yielded. */
  onModelRequest(thread: CodexThread): void {
    thread.responseCount++;
    this.#suspendCalls(thread, ({ call, hasHandshake, startedAt }) =>
      hasInterceptableCheck(call) && this.#hasSeenHandshake
        ? !hasHandshake
        : performance.now() - startedAt < minYieldTimeMs,
    );
  }

  onTurnEnded(thread: CodexThread): void {
    // A running check may be waiting for its job. Without a rollout, its end would never be observed.
    this.#suspendCalls(thread, ({ hasHandshake }) => !hasHandshake || !thread.rollout);
  }

  #suspendCalls(thread: CodexThread, shouldSuspend: (openCall: OpenCall) => boolean): void {
    this.#applyRolloutResults();
    for (const [id, openCall] of this.#openCalls) {
      if (openCall.thread !== thread || !shouldSuspend(openCall)) continue;
      this.#endCall(id, { ran: false });
      this.#suspendedCalls.set(id, openCall);
    }
    this.#schedulePoll();
  }

  #schedulePoll(): void {
    if (this.#timer || this.#openCalls.size + this.#suspendedCalls.size === 0) return;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#applyRolloutResults();
      this.#schedulePoll();
    }, pollIntervalMs).unref();
  }

  /** Ends the calls of earlier responses that have a result in the rollout. Newer calls still get a hook. */
  #applyRolloutResults(): void {
    const earlierCalls = [...this.#openCalls, ...this.#suspendedCalls].filter(
      ([, { thread, responseIndex }]) => responseIndex < thread.responseCount,
    );
    for (const rollout of new Set(earlierCalls.map(([, { thread }]) => thread.rollout))) rollout?.read();
    for (const [id, { thread }] of earlierCalls) {
      const callResult = thread.rollout?.findResult(id);
      if (callResult) this.#endCall(id, callResult);
    }
  }

  #endCall(id: CallId, callResult: CallResult, result?: string): void {
    const [openCall, suspendedCall] = [this.#openCalls.get(id), this.#suspendedCalls.get(id)];
    this.#openCalls.delete(id);
    this.#suspendedCalls.delete(id);
    if (!callResult.ran) {
      if (openCall) this.#emit({ type: 'call-denied', id, call: openCall.call });
    } else if (openCall || suspendedCall) {
      if (suspendedCall) this.#emit({ type: 'call-started', id, call: suspendedCall.call });
      this.#emit({ type: 'call-finished', id, failed: callResult.failed, result });
    }
  }
}

/** Whether the model may have written to a command's stdin in its current response. Reads the rollout once. */
function mayHaveWrittenStdin(thread: CodexThread): boolean {
  const { rollout, responseCount } = thread;
  // Without a usable rollout, as under `--ephemeral`, a write cannot be ruled out.
  if (!rollout?.read() || !rollout.recordsCalls) return true;
  if (rollout.stdinWriteCount > (thread.lastStdinWrite?.count ?? 0))
    thread.lastStdinWrite = { count: rollout.stdinWriteCount, responseIndex: responseCount };
  // A script may write between any two of its calls.
  return thread.lastStdinWrite?.responseIndex === responseCount;
}

/** The shell of such a call sends a handshake to the host at startup. */
function hasInterceptableCheck(call: Call): boolean {
  return call.kind === 'shell' && call.checks.some(({ isInterceptable }) => isInterceptable);
}
