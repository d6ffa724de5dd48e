// The subset of Claude Code's mod API that the mod uses. A mod has no Node API and no global timers.
import type { JsonObject } from '../../../engine/operation.ts';
import type { ClientDecision } from '../protocol.ts';

export type ToolEvent = JsonObject & { tool: string; tool_use_id: string };

export interface ToolResult {
  result?: unknown;
  text?: string;
  isError?: true;
  deny?: string;
  /** The context that the user's hooks added for the model. */
  context?: readonly string[];
}

export interface ToolCheckEvent {
  tool: string;
  input: JsonObject;
  tool_use_id?: string;
  isReadOnly?: true;
}

export interface ToolCheckResult {
  decision: ClientDecision['decision'];
  reason?: string;
  rule?: string;
  hook?: string;
  plugin?: string;
  setting?: string;
  ceiling?: ClientDecision['decision'];
}

export interface DescribeEvent {
  tool: string;
  provider: { plugin: string };
  mcpServer?: { type: string; origin?: string };
}

export type ResponseChunk =
  | { kind: 'tool'; index: number; id: string; name: string }
  | { kind: 'input'; index: number; json: string }
  | { kind: 'text' | 'thinking' | 'stop' };

export interface NextHook<E, R> {
  (event: E): R;
  readonly signal: AbortSignal;
  /** `plugin` is `engine` for the model's calls. */
  readonly origin: { plugin: string };
}

type ModHook<E, R> = ($: ClientApi, event: E, next: NextHook<E, R>) => R;
type ObserverHook<E> = ModHook<E, Promise<unknown>>;

interface ModHooks {
  'session.start': ObserverHook<{ cwd: string }>;
  'session.end': ObserverHook<{ reason: string }>;
  'prompt.submit': ObserverHook<{ text: string }>;
  'turn.start': ObserverHook<object>;
  'turn.step': ModHook<{ turnId: string; index: number }, AsyncGenerator<ResponseChunk, unknown>>;
  'turn.complete': ObserverHook<{ agentId?: string }>;
  'tool.describe': ObserverHook<DescribeEvent>;
  'tool.call': ModHook<ToolEvent, Promise<ToolResult>>;
  'tool.check': ModHook<ToolCheckEvent, Promise<ToolCheckResult>>;
  'tool.judge': ModHook<ToolCheckEvent, Promise<ToolCheckResult>>;
  'tool.run': ModHook<ToolEvent, Promise<ToolResult>>;
}

export interface RegisterHook {
  <N extends keyof ModHooks>(name: N, hook: ModHooks[N]): void;
  <N extends keyof ModHooks>(name: N, matcher: { tool: string | RegExp }, hook: ModHooks[N]): void;
}

type ChildHandle = { token: unknown };
type ChildCommand = { argv: readonly string[]; env?: Record<string, string>; sandbox?: true };

interface ToolSpec {
  name: string;
  description: string;
  inputSchema?: object;
  isDeferred?: boolean;
  isReadOnly?: true;
  isConcurrencySafe?: true;
  runsCode?: true;
}

/** The values that the client publishes in `$.state`. */
interface EngineState {
  mode: string;
  plugins: { name: string; scope: string; state: 'enabled' | 'disabled' | 'failed' }[];
}

export interface ModApi {
  agent: {
    call(
      call: { tool: string; input: JsonObject; agentId?: string },
      options: { signal: AbortSignal },
    ): Promise<ToolResult>;
  };
  clock: { every(ms: number, action: () => void): { cancel(): void } };
  process: {
    hookEnv(): Promise<Record<string, string>>;
    run(argv: readonly string[], options: { sandbox: true }): Promise<unknown>;
    open(command: ChildCommand): Promise<ChildHandle>;
    send(input: ChildHandle & { text: string }): Promise<void>;
    read(child: ChildHandle): Promise<{ stream: string; text: string } | { exit: unknown }>;
    close(child: ChildHandle): Promise<void>;
  };
  session: { cwd(): Promise<string>; id(): Promise<string>; version(): Promise<{ version: string }> };
  settings: { read(): Promise<ClientDecision['settings']> };
  state: { getMode(): Promise<string | undefined>; listPlugins(): Promise<EngineState['plugins'] | undefined> };
  tool: {
    call(call: JsonObject & { tool: string }): Promise<ToolResult>;
    check(call: { tool: string; input: JsonObject }): Promise<ToolCheckResult>;
    register(tool: ToolSpec): Promise<unknown>;
  };
  ui: { log(text: string): void };
}

type ClientApi = Omit<ModApi, 'state'> & {
  state: { get<K extends keyof EngineState>(ref: { plugin: 'engine'; key: K }): Promise<{ value?: EngineState[K] }> };
};

/** Claude Code rejects a mod that stores `$`: every member access and state key must appear literally. */
export function createApi($: ClientApi): ModApi {
  return {
    agent: { call: (call, options) => $.agent.call(call, options) },
    clock: { every: (ms, action) => $.clock.every(ms, action) },
    process: {
      hookEnv: () => $.process.hookEnv(),
      run: (argv, options) => $.process.run(argv, options),
      open: (command) => $.process.open(command),
      send: (input) => $.process.send(input),
      read: (child) => $.process.read(child),
      close: (child) => $.process.close(child),
    },
    session: { cwd: () => $.session.cwd(), id: () => $.session.id(), version: () => $.session.version() },
    settings: { read: () => $.settings.read() },
    state: {
      getMode: async () => (await $.state.get({ plugin: 'engine', key: 'mode' })).value,
      listPlugins: async () => (await $.state.get({ plugin: 'engine', key: 'plugins' })).value,
    },
    tool: {
      call: (call) => $.tool.call(call),
      check: (call) => $.tool.check(call),
      register: (tool) => $.tool.register(tool),
    },
    ui: { log: (text) => $.ui.log(text) },
  };
}
