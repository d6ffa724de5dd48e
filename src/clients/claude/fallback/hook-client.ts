import type { Call, Json, Operation } from '../../../engine/operation.ts';
import type { Client, PermissionDecision } from '../../../host/client.ts';
import type { Host, HostOptions } from '../../../host/host.ts';
import { toBuiltInCall } from '../session/calls.ts';
import { normalizeName } from '../settings.ts';
import { isMcpTool } from '../tools.ts';
import type { HookCall } from './hooks.ts';
import { checkReadPermission, type RuleSources } from './permissions.ts';

export interface FallbackOptions extends Omit<RuleSources, 'isProjectTrusted'>, Omit<HostOptions, 'name'> {
  session: string;
  /** The launch directory, under `run`. */
  dir?: string;
  /** The client's process id, after `on`. */
  clientPid?: number;
}

/** Adapts Claude Code's settings hooks. The hooks invalidate reads, which wrappers prefetch and serve. */
export class HookClient implements Client {
  permissionMode: string | undefined;
  hasReceivedHook = false;
  readonly #host: Host;
  readonly #sources: RuleSources;
  readonly #openCallIds = new Set<string>();
  /** The tools that have run in the current permission mode. */
  readonly #executedTools = new Set<string>();
  /** The tools that have opened a dialog, possibly because of a rule in no readable file. */
  readonly #promptedTools = new Set<string>();

  constructor(host: Host, sources: RuleSources) {
    this.#host = host;
    this.#sources = sources;
  }

  /** Requires that the tool has run, which shows that the hooks work and that no unreadable policy denies the tool. */
  async checkPermission(operation: Operation): Promise<PermissionDecision> {
    if (operation.kind !== 'read') return { status: 'refused' };
    const tool = `mcp__${normalizeName(operation.server)}__${normalizeName(operation.tool)}`;
    return this.#executedTools.has(tool) && !this.#promptedTools.has(tool)
      ? checkReadPermission(operation, this.permissionMode, this.#sources)
      : { status: 'refused' };
  }

  matchesShellCall(): boolean {
    return false;
  }

  async handle(message: Json): Promise<Json> {
    const hook = message as HookCall;
    const { hook_event_name: event, tool_name: tool = '', tool_use_id: id = '', permission_mode: mode } = hook;
    this.hasReceivedHook = true;
    if (mode && mode !== this.permissionMode) {
      this.permissionMode = mode;
      this.#executedTools.clear();
    }
    if (event === 'PreToolUse') this.#startCall(id, hook);
    else if (event === 'PermissionRequest') this.#promptedTools.add(tool);
    else if (event === 'PostToolUse' || event === 'PostToolUseFailure') {
      this.#executedTools.add(tool);
      // A command or an edit may have started before this host.
      if (!this.#openCallIds.has(id) && !isMcpTool(tool)) this.#startCall(id, hook);
      if (!this.#isBackgroundWrite(hook)) this.#finishCall(id, event !== 'PostToolUse');
    } else {
      // No hook reports a denied or interrupted call.
      for (const callId of this.#openCallIds) this.#finishCall(callId, true);
      this.#host.observe(event === 'Stop' ? { type: 'turn-ended' } : { type: 'prompt', text: hook.prompt ?? '' });
    }
    return null;
  }

  #startCall(id: string, hook: HookCall): void {
    this.#openCallIds.add(id);
    this.#host.observe({ type: 'call-started', id, call: toEngineCall(hook) });
  }

  #finishCall(id: string, failed: boolean): void {
    if (this.#openCallIds.delete(id)) this.#host.observe({ type: 'call-finished', id, failed });
  }

  /** No hook reports the end of a background command, so a background command that writes files stays open. */
  #isBackgroundWrite(hook: HookCall): boolean {
    const call = hook.tool_input?.run_in_background ? toEngineCall(hook) : undefined;
    return call?.kind === 'shell' && call.effect === 'files';
  }
}

/** A call to an unwrapped server counts as a write. A shell call may still be denied, so its checks are omitted. */
function toEngineCall({ tool_name: tool = '', tool_input: input = {}, cwd }: HookCall): Call {
  if (isMcpTool(tool)) return { kind: 'shell', line: '', cwd, checks: [], effect: 'unknown' };
  const call = toBuiltInCall({ tool, input, cwd });
  if (call.kind !== 'shell' || call.checks.length === 0) return call;
  return { ...call, checks: [], leadingCheckCount: 0 };
}
