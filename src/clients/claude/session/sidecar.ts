import type { CallId } from '../../../engine/events.ts';
import { type Call, toMcpRead } from '../../../engine/operation.ts';
import type { Host } from '../../../host/host.ts';
import { classifyErrorText } from '../../../mcp/prefetch/cache.ts';
import { BoundedMap } from '../../../util/collections.ts';
import { toVerifyResponse } from '../../../verify/tool.ts';
import {
  createNoVerifierResponse,
  createVerifierCall,
  findVerifier,
  getVerifyTiming,
} from '../../../verify/verifier.ts';
import type { ModCalls, SidecarCalls, ToolUse } from '../protocol.ts';
import { isMcpTool } from '../tools.ts';
import { toBuiltInCall } from './calls.ts';
import type { ClaudeClient } from './client.ts';
import type { ModReadSource } from './read-source.ts';

/** A background command counts as finished after this timeout, even without a completion notification. */
const backgroundTimeoutMs = 5 * 60_000;
/** An external program without side effects, which can be intercepted like a check. */
const probeLine = 'sleep 0';

export interface SidecarDependencies {
  host: Host;
  client: ClaudeClient;
  reads: ModReadSource;
  mod: ModCalls;
  /** Lets the shells of the conversation `sessionId` connect to the host. */
  addSessionAlias(sessionId: string): void;
  close(): Promise<void>;
}

/** Creates the handlers that convert the mod's messages to host events. */
export function createSidecarCalls({
  host,
  client,
  reads,
  mod,
  addSessionAlias,
  close,
}: SidecarDependencies): SidecarCalls {
  /** The part of each call's delay that the engine already measures. */
  const lookupDurations = new Map<string, number>();
  const openCalls = new Map<CallId, Call>();
  /** The finish callbacks of background checks and writes, by task id. Each call stays open until its notification. */
  const backgroundTasks = new Map<string, () => void>();
  /** Keyed by directory and shell line, because the parser may not classify a pinned command as a check. */
  const verifierCalls = new BoundedMap<string, Call>(100);
  const toEngineCall = (toolUse: ToolUse): Call => {
    const isForeground = toolUse.tool === 'Bash' && !toolUse.input.run_in_background;
    const verifier = isForeground && verifierCalls.get(`${toolUse.cwd}\0${toolUse.input.command}`);
    if (verifier) return verifier;
    if (!isMcpTool(toolUse.tool)) return toBuiltInCall(toolUse);
    const call = reads.toMcpCall(toolUse);
    return toolUse.partial && call.readOnly ? { kind: 'other' } : call;
  };

  async function prepareChecks(): Promise<void> {
    await client.detectSandbox();
    if (!host.checks?.needsEnvironmentProbe) return;
    const { status, hasUserHook } = await client.checkLinePermission(probeLine, /^(Pre|Post)ToolUse/);
    if (status !== 'refused' && !hasUserHook)
      await host.checks?.probeEnvironment(probeLine, () => mod.runShell(probeLine));
  }

  return {
    turnStarted(sessionId) {
      addSessionAlias(sessionId);
      if (host.settings.checks.enabled) prepareChecks().catch(() => {});
    },
    prompted(text) {
      for (const [taskId, finishCall] of backgroundTasks) if (text.includes(taskId)) finishCall();
      host.observe({ type: 'prompt', text });
    },
    modeSeen(mode) {
      client.permissionMode = mode;
    },
    serverListed: (server) => host.observe({ type: 'server-changed', server: reads.registerServer(server) }),
    streaming: (toolUse) => host.observe({ type: 'call-streaming', id: toolUse.id, call: toEngineCall(toolUse) }),
    async started(toolUse) {
      const { id, turn } = toolUse;
      const call = toEngineCall(toolUse);
      openCalls.set(id, call);
      if (toolUse.approvedByClassifier && client.permissionMode) host.permissions.recordClassifierApproval(call);
      host.observe({ type: 'call-started', id, call, turn });
      if (call.kind === 'mcp' && call.readOnly) {
        const lookupStartedAt = performance.now();
        return host.reads
          .lookUp(reads, id, toMcpRead(call))
          .finally(() => lookupDurations.set(id, performance.now() - lookupStartedAt));
      }
      await host.checks?.waitForCancelledJobs();
      return undefined;
    },
    finished(id, { failed, text, backgroundTask }, addedMs) {
      const call = openCalls.get(id);
      openCalls.delete(id);
      host.log.recordOverhead(Math.max(0, addedMs - (lookupDurations.get(id) ?? 0)));
      lookupDurations.delete(id);
      const reason = failed && call?.kind === 'mcp' ? classifyErrorText(text ?? '') : undefined;
      const finishCall = () => host.observe({ type: 'call-finished', id, failed, result: text, reason });
      if (!backgroundTask || call?.kind !== 'shell' || (call.checks.length === 0 && call.effect !== 'files'))
        finishCall();
      else {
        const finishCallOnce = () => backgroundTasks.delete(backgroundTask) && finishCall();
        backgroundTasks.set(backgroundTask, finishCallOnce);
        host.observe({ type: 'call-backgrounded', id });
        setTimeout(finishCallOnce, backgroundTimeoutMs).unref();
      }
    },
    refused: (toolUse) => host.observe({ type: 'call-denied', id: toolUse.id, call: toEngineCall(toolUse) }),
    turnEnded: () => host.observe({ type: 'turn-ended' }),
    stats: () => Promise.resolve(host.log.getSummary()),
    verifier(kind, cwd) {
      const check = findVerifier(kind, cwd, host.settings.checks);
      if (!check) return createNoVerifierResponse(kind, cwd, host.settings.checks);
      const call = createVerifierCall(check, cwd);
      verifierCalls.set(`${cwd}\0${call.line}`, call);
      return call.line;
    },
    verified: (id, command, exitResult, waitedMs) =>
      toVerifyResponse({ command, ...exitResult, ...getVerifyTiming(host, id, waitedMs) }),
    ping() {},
    close,
  };
}
