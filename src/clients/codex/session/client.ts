import { execFile } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual, promisify } from 'node:util';
import type { CallId } from '../../../engine/events.ts';
import type { Call, Check, Json, McpRead, Operation } from '../../../engine/operation.ts';
import type { ShellRequest } from '../../../host/checks/shell-request.ts';
import type { Client, PermissionDecision } from '../../../host/client.ts';
import type { Host } from '../../../host/host.ts';
import { isWrapped } from '../../../integration/launch/wrapping.ts';
import { getCommandFamily } from '../../../shell/command-family.ts';
import { parseShellCall } from '../../../shell/shell-call.ts';
import { verifyTool } from '../../../verify/tool.ts';
import type { CodexConfigCache, ResolvedConfig } from '../config.ts';
import { type HookCall, hasMatchingUserHook } from '../hooks.ts';
import { verifyServerName } from '../server-entries.ts';
import { parsePatch } from '../tools.ts';
import { evaluateRules, isAutoApproved, listHookToolNames, listRuleFiles } from './rules.ts';
import { createClientSandbox, findShellSnapshot, probeSnapshotShell } from './sandbox.ts';
import { type CodexThread, ThreadTracker } from './threads.ts';
import { VerifyCallHandler, type VerifyMessage } from './verify-handler.ts';

const deniedDecision: PermissionDecision = { status: 'refused' };
/** Codex writes its shell snapshot during the first turn, and abandons the snapshot if the profile is slow. */
const snapshotPolling = { maxAttempts: 100, intervalMs: 100 };

export interface CodexClientOptions {
  binary: string;
  cwd: string;
  configCache: CodexConfigCache;
  ignoresRules?: boolean;
  /** Servers that are wrapped for this launch only, which the config therefore shows as unwrapped. */
  wrappedServers?: readonly string[];
  /** Called at each prompt. Returns true if a new host takes over, to which the hook server then resends the prompt. */
  tryHandOver?(cwd: string): boolean;
}

/** Converts Codex's hooks to events, and applies Codex's permission rules to operations. */
export class CodexClient implements Client {
  readonly volatileEnv = /^CODEX_(TOOL_CALL|THREAD|SESSION)_ID$/;
  readonly needsHandshake = true;
  protected readonly host: Host;
  protected readonly options: CodexClientOptions;
  protected readonly threads: ThreadTracker;
  protected readonly verifyHandler: VerifyCallHandler;
  /** Lines that needed approval. Codex may have extended the sandbox for them, and may not prompt again. */
  readonly #promptedLines = new Set<string>();
  /** Command families whose last real run was outside the sandbox. */
  readonly #unsandboxedFamilies = new Set<string>();
  /** The model has called `request_permissions`, whose effect the sandbox state may not show. */
  #hasRequestedPermissions = false;
  #hasProbedEnvironment = false;
  #hasVerifiedRollout = false;
  #notifications: string[] = [];

  constructor(host: Host, options: CodexClientOptions) {
    this.host = host;
    this.options = options;
    this.threads = new ThreadTracker((event) => host.observe(event));
    this.verifyHandler = new VerifyCallHandler({
      ...options,
      host,
      threads: this.threads,
      checkPermission: (check) => this.checkPermission(check),
    });
  }

  async handle(message: Json): Promise<Json> {
    const isHook = 'hook_event_name' in (message as object);
    return isHook ? this.handleHook(message as HookCall) : this.verifyHandler.handle(message as VerifyMessage);
  }

  protected async handleHook(hook: HookCall): Promise<Json> {
    const startedAt = performance.now();
    const thread = this.threads.updateThread(hook);
    const isRoot = hook.thread === hook.session_id;
    switch (hook.hook_event_name) {
      case 'UserPromptSubmit':
        if (!isRoot) break;
        if (this.options.tryHandOver?.(hook.cwd)) throw new Error('the session has a new host');
        this.threads.latestThread = thread;
        this.host.observe({ type: 'prompt', text: hook.prompt ?? '' });
        break;
      case 'PreToolUse': {
        const call = await this.#parseHookCall(hook);
        this.threads.reportStdinWrites();
        if (call) this.threads.startCall(thread, hook.tool_use_id as string, call);
        if (call?.kind === 'edit') this.#probeEnvironment(thread).catch(() => {});
        await this.host.checks?.waitForCancelledJobs();
        break;
      }
      case 'PermissionRequest':
        this.#promptedLines.add(hook.tool_input?.command ?? '');
        break;
      case 'PostToolUse':
        await this.threads.finishCall(hook.tool_use_id as string, hook.tool_response);
        break;
      case 'PreModelRequest':
        this.threads.onModelRequest(thread);
        break;
      case 'Stop':
      case 'Interrupt':
        this.threads.onTurnEnded(thread);
        if (isRoot && hook.hook_event_name === 'Stop') this.#verifyRollout(thread);
        if (isRoot) this.verifyHandler.onTurnEnded(hook.hook_event_name === 'Interrupt');
        if (isRoot) this.host.observe({ type: 'turn-ended' });
    }
    this.host.log.recordOverhead(performance.now() - startedAt);
    return (hook.hook_event_name === 'Stop' && this.#notifications.splice(0).join('\n')) || null;
  }

  notifyUser(text: string): void {
    this.#notifications.push(text);
  }

  async getVersion(): Promise<string> {
    const binary = this.threads.latestThread?.codexExecutable ?? this.options.binary;
    const { stdout } = await promisify(execFile)(binary, ['--version'], { timeout: 10_000 });
    return `Codex ${stdout.trim().split(' ').at(-1)}`;
  }

  willIntercept({ id, line }: { id: CallId; line: string }): boolean {
    return this.threads.findOpenCall(id) !== undefined && !this.#promptedLines.has(line);
  }

  /** Codex gives each command its call id, so the text of the shell's script is irrelevant. */
  matchesShellCall({ context }: ShellRequest, { id, line }: { id: CallId; line: string }): boolean {
    if (context.env.CODEX_TOOL_CALL_ID !== id) return false;
    this.threads.recordHandshake(id);
    const call = this.threads.findOpenCall(id);
    for (const { check } of call?.kind === 'shell' ? call.checks : []) {
      if (context.isSandboxed) this.#unsandboxedFamilies.delete(getCommandFamily(check));
      else this.#unsandboxedFamilies.add(getCommandFamily(check));
    }
    return !(context.isSandboxed && this.#promptedLines.has(line));
  }

  async checkPermission(operation: Operation): Promise<PermissionDecision> {
    const resolvedConfig = await this.options.configCache.get();
    return operation.kind === 'read'
      ? this.#checkReadPermission(operation, resolvedConfig)
      : this.#checkCommandPermission(operation, resolvedConfig);
  }

  /** Every turn records its approval policy, so a rollout without one after a turn is in an unknown format. */
  #verifyRollout({ rollout }: CodexThread): void {
    if (this.#hasVerifiedRollout || !rollout?.read() || !rollout.hasRecords) return;
    this.#hasVerifiedRollout = true;
    if (rollout.approvalPolicy !== undefined) return;
    this.notifyUser(
      "Speculate found no approval policy in this Codex version's rollout file, so it predicts only checks that have run in this session.",
    );
  }

  /** Without this probe, no job can start for a session that edits before running a command. */
  async #probeEnvironment({ id, sandboxState, codexExecutable }: CodexThread): Promise<void> {
    if (this.#hasProbedEnvironment || !sandboxState || !this.host.checks?.needsEnvironmentProbe) return;
    this.#hasProbedEnvironment = true;
    const { binary, configCache } = this.options;
    const resolvedConfig = await configCache.get();
    for (let attempt = 0; attempt < snapshotPolling.maxAttempts && this.host.checks?.needsEnvironmentProbe; attempt++) {
      const snapshot = findShellSnapshot(id, resolvedConfig.codexHome);
      const probeOptions = { binary: codexExecutable ?? binary, sandboxState, flags: configCache.sessionFlags };
      if (snapshot)
        return this.host.checks?.assumeShell(await probeSnapshotShell(probeOptions, snapshot, resolvedConfig));
      await sleep(snapshotPolling.intervalMs, undefined, { ref: false });
    }
  }

  #checkReadPermission({ server, tool }: McpRead, resolvedConfig: ResolvedConfig): PermissionDecision {
    const entry = resolvedConfig.config.mcp_servers?.[server];
    if (!entry || !isAutoApproved(entry, tool, this.host.reads.findTool(server, tool)?.readOnly === true))
      return deniedDecision;
    return { status: 'allowed', hasUserHook: hasMatchingUserHook(resolvedConfig, listHookToolNames(server, tool)) };
  }

  async #checkCommandPermission(check: Check, resolvedConfig: ResolvedConfig): Promise<PermissionDecision> {
    const [thread, ...otherThreads] = this.threads.listRequestingThreads(check);
    const sandboxState = thread?.sandboxState;
    if (
      !sandboxState ||
      this.#hasRequestedPermissions ||
      otherThreads.some((otherThread) => !isDeepStrictEqual(otherThread.sandboxState, sandboxState))
    )
      return deniedDecision;
    const binary = thread.codexExecutable ?? this.options.binary;
    const decision = await evaluateRules(binary, listRuleFiles(resolvedConfig, this.options.ignoresRules), check.argv);
    if (decision && decision !== 'allow') return deniedDecision;
    thread.rollout?.read();
    const policy = thread.approvalPolicy ?? thread.rollout?.approvalPolicy;
    // A flag or the user's choice in the session overrides the config, so the config can only forbid.
    if ((policy ?? resolvedConfig.config.approval_policy) === 'untrusted' && !decision) return deniedDecision;

    const threadSandbox = createClientSandbox(sandboxState, binary, resolvedConfig.codexHome);
    // Whether an allow rule disables the sandbox depends on the rest of the line, so the last real run decides.
    const sandbox = decision && this.#unsandboxedFamilies.has(getCommandFamily(check)) ? undefined : threadSandbox;
    // Full access is not a rule, and an administrator's rules and an unrecorded policy are unknown. In these cases the
    // command must have run in this session.
    const isAllowed = (threadSandbox || decision) && !resolvedConfig.requirements && (policy !== undefined || decision);
    return {
      status: isAllowed ? 'allowed' : 'no-rule',
      hasUserHook: hasMatchingUserHook(resolvedConfig, ['Bash']),
      sandbox,
    };
  }

  /** Returns undefined for a call that a wrapper or the verify server reports. */
  async #parseHookCall({ tool_name: name = '', tool_input: input, cwd }: HookCall): Promise<Call | undefined> {
    if (name === 'Bash') return parseShellCall(input?.command ?? '', cwd);
    if (name === 'apply_patch') return parsePatch(input?.command ?? '', cwd);
    this.#hasRequestedPermissions ||= name === 'request_permissions';
    const [, server, tool] = name.match(/^mcp__(.+?)__(.+)$/) ?? [];
    if (!server || !tool || (server === verifyServerName && tool === verifyTool.name)) return undefined;
    const resolvedConfig = await this.options.configCache.get().catch(() => undefined);
    const isReportedByWrapper = Object.entries(resolvedConfig?.config.mcp_servers ?? {}).some(
      ([serverName, entry]) =>
        (this.options.wrappedServers?.includes(serverName) || isWrapped(entry)) &&
        listHookToolNames(serverName, '').some((prefix) => name.startsWith(prefix)),
    );
    // Hooks carry no tool annotations, so any call to an unwrapped server may be a write.
    return isReportedByWrapper ? undefined : { kind: 'mcp', server, tool, args: {}, readOnly: false };
  }
}
