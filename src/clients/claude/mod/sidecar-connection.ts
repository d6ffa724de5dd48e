import { type BirpcReturn, createBirpc } from 'birpc';
import { rpcCodec } from '../../../util/rpc-codec.ts';
import type { ModCalls, SidecarCalls, ToolCallResult, ToolUse } from '../protocol.ts';
import type { ModApi } from './api.ts';
import { HookScopes } from './prefetches.ts';

/** After a ping times out, requests do not wait for the sidecar until the next ping response. */
const pingTimeoutMs = 1000;

type SidecarMethod = keyof SidecarCalls;
/** A birpc frame: a request (`q`) with method `m` and arguments `a`, or a response (`s`) with result `r` or error `e`. */
type RpcMessage =
  { t: 'q'; i?: string; m: SidecarMethod; a: unknown[] } | { t: 's'; i: string; r?: unknown; e?: unknown };

/** The mod's end of the pipe to its sidecar. No method rejects: without a sidecar, calls run normally. */
export class SidecarConnection {
  readonly #api: ModApi;
  readonly #rpc: BirpcReturn<SidecarCalls, ModCalls>;
  #receiveLine = (_line: string) => {};
  #isStalled = false;

  constructor(api: ModApi, argv: readonly string[], handlers: ModCalls) {
    this.#api = api;
    const child = api.process.hookEnv().then((env) => api.process.open({ argv, env }));
    // A write from inside a hook fails if the user interrupts that hook, so all writes use the constructor's scope.
    const writeScope = new HookScopes();
    writeScope.enter();
    const closeConnection = () => {
      this.#rpc.$close();
      void child.then(({ token }) => api.process.close({ token })).catch(() => {});
    };
    const onFailure = (error: unknown) => {
      if (!this.isClosed) api.ui.log(`speculation is paused, because the sidecar is unreachable: ${error}`);
      closeConnection();
    };
    // The client's policy guard rejects all further writes to a child once several have overlapped.
    let lastWrite = Promise.resolve();
    this.#rpc = createBirpc<SidecarCalls, ModCalls>(handlers, {
      ...rpcCodec,
      serialize: (message) => message,
      // A lost event could leave a stale read valid, so a failed write closes the connection.
      post: (message) =>
        writeScope.schedule(() => {
          lastWrite = lastWrite.then(async () => this.#writeMessage((await child).token, message)).catch(onFailure);
          return lastWrite;
        }),
      on: (receive) => {
        this.#receiveLine = receive;
      },
    });
    void child.then(({ token }) => this.#readMessages(token).then(closeConnection, closeConnection), onFailure);
  }

  get isClosed(): boolean {
    return this.#rpc.$closed;
  }

  notify<N extends SidecarMethod>(name: N, ...args: Parameters<SidecarCalls[N]>): void {
    void this.#rpc.$callEvent(name, ...args).catch(() => {});
  }

  /** Resolves to undefined if the sidecar has exited or stalled, or when `signal` aborts. */
  request<N extends SidecarMethod>(signal: AbortSignal, name: N, ...args: Parameters<SidecarCalls[N]>) {
    return new Promise<Awaited<ReturnType<SidecarCalls[N]>> | undefined>((resolve) => {
      let hasPingResponse = true;
      const abandonRequest = () => completeRequest(undefined);
      const completeRequest: typeof resolve = (value) => {
        watchdog.cancel();
        signal.removeEventListener('abort', abandonRequest);
        resolve(value);
      };
      const watchdog = this.#api.clock.every(pingTimeoutMs, () => {
        this.#isStalled ||= !hasPingResponse;
        if (this.#isStalled) return abandonRequest();
        hasPingResponse = false;
        this.#rpc.ping().then(() => {
          hasPingResponse = true;
          this.#isStalled = false;
        }, abandonRequest);
      });
      signal.addEventListener('abort', abandonRequest);
      this.#rpc.$call(name, ...args).then(completeRequest, abandonRequest);
      if (this.#isStalled || signal.aborted) abandonRequest();
    });
  }

  async #writeMessage(token: unknown, message: RpcMessage): Promise<void> {
    const sendFrame = (frame: RpcMessage) => this.#api.process.send({ token, text: rpcCodec.serialize(frame) });
    try {
      if (!this.isClosed) await sendFrame(message);
    } catch (error) {
      const redactedMessage = redactMessage(message);
      if (redactedMessage) return sendFrame(redactedMessage);
      if (message.t !== 'q' || !message.i) throw error;
      // The remaining requests are queries, so only their caller fails.
      this.#receiveLine(rpcCodec.serialize({ t: 's', i: message.i, e: String(error) }));
    }
  }

  async #readMessages(token: unknown): Promise<void> {
    let partialLine = '';
    for (;;) {
      const chunk = await this.#api.process.read({ token });
      if ('exit' in chunk) return;
      if (chunk.stream !== 'stdout') continue;
      const lines = (partialLine + chunk.text).split('\n');
      partialLine = lines.pop() as string;
      for (const line of lines) this.#receiveLine(line);
    }
  }
}

/**
 * An organisation's policy can reject a write for its text, such as the path of a settings file. Returns `message`
 * without free text, or undefined if no such form exists. The sidecar treats a call without input conservatively:
 * a command has unknown effects, an edit may change any file, and nothing is served.
 */
function redactMessage(message: RpcMessage): RpcMessage | undefined {
  if (message.t === 's') {
    const { t, i, r: result } = message;
    const isCallResult = typeof result === 'object' && result !== null && 'text' in result;
    return isCallResult ? { t, i, r: { ...result, text: '' } } : { t, i, e: 'Claude Code rejected the response' };
  }
  switch (message.m) {
    case 'prompted':
      return { ...message, a: [''] };
    case 'streaming':
    case 'started':
    case 'refused': {
      const [{ id, tool, cwd, turn, readOnly }] = message.a as [ToolUse];
      return { ...message, a: [{ id, tool, cwd, turn, readOnly, input: {}, partial: true } satisfies ToolUse] };
    }
    case 'finished': {
      const [id, result, ...rest] = message.a as [string, ToolCallResult, ...unknown[]];
      return { ...message, a: [id, { ...result, text: '' }, ...rest] };
    }
    default:
      return undefined;
  }
}
