import { stringify } from 'safe-stable-stringify';
import type { JobId } from '../../../engine/job.ts';
import type { JsonObject } from '../../../engine/operation.ts';
import type { ModCalls } from '../protocol.ts';
import type { ModApi, ToolEvent, ToolResult } from './api.ts';
import { findMcpTaskId, getToolArguments, isPossiblePlaceholder, toCallResult } from './tool-use.ts';

/** The enclosing hook lasts until the returned promise settles, because the client looks that hook up asynchronously. */
type ScopedAction = () => Promise<unknown> | undefined;

/**
 * A mod's hooks receive the mod's call only if the call is made inside another running hook. A prefetch needs those
 * hooks for cancellation and for capturing its result, so long-running hooks register here as scopes.
 */
export class HookScopes {
  readonly #pendingActions: ScopedAction[] = [];
  readonly #wakeCallbacks = new Set<() => void>();

  /** Runs `action` inside a hook, as soon as a hook has called `enter`. */
  schedule(action: ScopedAction): void {
    this.#pendingActions.push(action);
    for (const wakeScope of this.#wakeCallbacks) wakeScope();
  }

  /** Registers the calling hook, which must await the returned exit function before returning. */
  enter(): () => Promise<unknown> {
    let isEntered = true;
    let resumeLoop = () => {};
    let completion: Promise<unknown> = Promise.resolve();
    const wakeScope = () => resumeLoop();
    this.#wakeCallbacks.add(wakeScope);
    void (async () => {
      while (isEntered) {
        const startedActions = this.#pendingActions.splice(0).map((action) => action());
        completion = Promise.allSettled([completion, ...startedActions]).then(() => {});
        await new Promise<void>((resolve) => {
          resumeLoop = resolve;
        });
      }
    })();
    return () => {
      isEntered = false;
      this.#wakeCallbacks.delete(wakeScope);
      wakeScope();
      return completion;
    };
  }
}

type PrefetchResponse = Awaited<ReturnType<ModCalls['fetch']>>;

interface ModPrefetch {
  tool: string;
  key: string;
  state: 'queued' | 'sent' | 'ended';
  result?: ToolResult;
  response: Promise<PrefetchResponse>;
  end(response: PrefetchResponse): void;
  /** Releases the hook from which the call was made. */
  release?(): void;
}

/** An elicitation arrives through a hook process, so the causing prefetch may have been cancelled meanwhile. */
const elicitationDelayMs = 3000;

const cancelledResult: ToolResult = { deny: 'Speculate no longer needs this call.' };

/** The prefetches that use the client's MCP connections, and their results. */
export class ModPrefetches {
  readonly hookScopes = new HookScopes();
  readonly #api: ModApi;
  readonly #prefetches = new Map<JobId, ModPrefetch>();
  /** The time at which an in-flight prefetch of each tool was last cancelled. */
  readonly #cancelledAt = new Map<string, number>();

  constructor(api: ModApi) {
    this.#api = api;
  }

  fetch(jobId: JobId, tool: string, args: JsonObject): Promise<PrefetchResponse> {
    const prefetch = { tool, key: stringify([tool, args]), state: 'queued' } as ModPrefetch;
    prefetch.response = new Promise((resolve) => {
      prefetch.end = (response) => {
        prefetch.state = 'ended';
        prefetch.release?.();
        resolve(response);
      };
    });
    this.#prefetches.set(jobId, prefetch);
    // Only a call that a hook denied returns without passing `onToolRun`.
    const onDenied = () => prefetch.end('refused');
    this.hookScopes.schedule(() => {
      if (prefetch.state !== 'queued') return undefined;
      this.#api.tool.call({ ...args, tool }).then(onDenied, onDenied);
      return new Promise<void>((resolve) => {
        prefetch.release = resolve;
      });
    });
    return prefetch.response;
  }

  /** Handles a prefetch at `tool.call`. That hook becomes the call's scope, so the original scope is released. */
  onToolCall(event: ToolEvent): void {
    this.#findQueued(event)?.release?.();
  }

  /** Handles a prefetch at `tool.run`, where no later hook has modified its result. */
  async onToolRun(event: ToolEvent, next: (event: ToolEvent) => Promise<ToolResult>): Promise<ToolResult> {
    const prefetch = this.#findQueued(event);
    if (!prefetch) return cancelledResult;
    prefetch.state = 'sent';
    const sentAt = performance.now();
    const result = await Promise.race([next(event), prefetch.response.then(() => undefined)]);
    // Returning while the call is in flight cancels the call.
    if (!result) return cancelledResult;
    if (isPossiblePlaceholder(result)) {
      // Stopping the background task sends `tasks/cancel` to the server.
      const taskId = findMcpTaskId(result);
      if (taskId) await this.#api.tool.call({ tool: 'TaskStop', task_id: taskId }).catch(() => {});
      prefetch.end({ failed: true, text: '' });
      return cancelledResult;
    }
    prefetch.result = result;
    prefetch.end({ ...toCallResult(event.tool, result), callMs: performance.now() - sentAt });
    return result;
  }

  /** Removes the prefetch of `jobId`, and returns its result if there is one. */
  takeResult(jobId: JobId): ToolResult | undefined {
    const prefetch = this.#prefetches.get(jobId);
    this.#prefetches.delete(jobId);
    if (prefetch?.state === 'sent') this.#cancelledAt.set(prefetch.tool, performance.now());
    prefetch?.end('refused');
    return prefetch?.result;
  }

  /** Cancels the prefetches that may have caused a server's elicitation, and returns whether any exist. */
  cancelForElicitation(isServerTool: (tool: string) => boolean): boolean {
    const inFlightPrefetches = [...this.#prefetches.values()].filter(
      ({ tool, state }) => state === 'sent' && isServerTool(tool),
    );
    for (const prefetch of inFlightPrefetches) prefetch.end('interactive');
    const windowStart = performance.now() - elicitationDelayMs;
    return (
      inFlightPrefetches.length > 0 ||
      [...this.#cancelledAt].some(([tool, cancelledAt]) => cancelledAt > windowStart && isServerTool(tool))
    );
  }

  clear(): void {
    for (const jobId of this.#prefetches.keys()) this.takeResult(jobId);
  }

  #findQueued(event: ToolEvent): ModPrefetch | undefined {
    const key = stringify([event.tool, getToolArguments(event)]);
    return [...this.#prefetches.values()].find((candidate) => candidate.key === key && candidate.state === 'queued');
  }
}
