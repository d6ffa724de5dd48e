// The mod's entry point, bundled into one module for Claude Code. Forwards events, and makes no decisions.
import { statsTool } from '../../../mcp/stats-tool.ts';
import { verifyTool } from '../../../verify/tool.ts';
import type { ModOptions } from '../protocol.ts';
import { createToolPattern } from '../tools.ts';
import { createApi, type RegisterHook } from './api.ts';
import { ModSession } from './session.ts';
import { maxTextLength } from './tool-use.ts';

/** `createPluginFiles` prepends the definition to each copy of this module. */
declare const speculateOptions: ModOptions;

let session: ModSession | undefined;

export function register(on: RegisterHook): void {
  registerSessionHooks(on);
  registerTurnHooks(on);
  registerToolHooks(on);
}

function registerSessionHooks(on: RegisterHook): void {
  on('session.start', async ($, event, next) => {
    const api = createApi($);
    session = new ModSession(api, speculateOptions);
    const tool = {
      name: 'stats',
      description: statsTool.description,
      isReadOnly: true,
      isConcurrencySafe: true,
    } as const;
    if (speculateOptions.statsTool) await api.tool.register(tool).catch(() => {});
    if (speculateOptions.verifyTool)
      await api.tool.register({ ...verifyTool, isDeferred: false, runsCode: true }).catch(() => {});
    return next(event);
  });
  on('session.end', async (_, event, next) => {
    // After `/clear` and `/resume` the process continues with another session id.
    if (['clear', 'resume'].includes(event.reason)) session?.onTurnEnd();
    else await session?.sidecar.request(next.signal, 'close');
    return next(event);
  });
  on('tool.run', { tool: 'mcp__speculate__stats' }, async (_, _event, next) => {
    const stats = await session?.sidecar.request(next.signal, 'stats');
    return stats ? { result: JSON.stringify(stats) } : { deny: 'Session statistics are unavailable.' };
  });
  on('tool.run', { tool: 'mcp__speculate__prefetch_verify' }, async ($, event, next) => {
    // The name may also belong to a `speculate serve` that the user has registered.
    if (!session || !speculateOptions.verifyTool) return next(event);
    const { text, isError, context } = await session.verifyHandler.handleCall(
      createApi($),
      session.sidecar,
      event,
      next.signal,
    );
    return isError ? { deny: text } : { result: text, ...(context && { context }) };
  });
}

function registerTurnHooks(on: RegisterHook): void {
  on('prompt.submit', (_, event, next) => {
    session?.restartSidecar();
    session?.sidecar.notify('prompted', speculateOptions.observes ? event.text.slice(0, maxTextLength) : '');
    return next(event);
  });
  on('turn.start', async ($, event, next) => {
    await session?.updateMode(createApi($));
    session?.sidecar.notify('turnStarted', await $.session.id());
    return next(event);
  });
  on('turn.step', async function* ($, event, next) {
    const cwd = $.session.cwd().catch(() => '/');
    void session?.updateMode(createApi($));
    const onChunk = session?.createChunkHandler(`${event.turnId}/${event.index}`, cwd);
    const exitScope = session?.enterHookScope();
    try {
      for await (const chunk of next(event)) {
        onChunk?.(chunk);
        yield chunk;
      }
    } finally {
      await exitScope?.();
    }
  });
  on('turn.complete', (_, event, next) => {
    if (event.agentId === undefined) session?.onTurnEnd();
    return next(event);
  });
}

// The client does not background a web fetch or search that a hook may match, so every matcher is narrow.
function registerToolHooks(on: RegisterHook): void {
  on('tool.describe', { tool: /^mcp__/ }, async (_, event, next) => {
    await session?.servers.onToolDescribe(event);
    return next(event);
  });
  on(
    'tool.call',
    { tool: /^(Bash$|mcp__)/ },
    ($, event, next) => session?.onToolCall(createApi($), event, next) ?? next(event),
  );
  on('tool.check', { tool: /^(Bash$|mcp__)/ }, (_, event, next) => session?.onToolCheck(event, next) ?? next(event));
  on('tool.judge', { tool: /^(Bash$|mcp__)/ }, async (_, event, next) => {
    const result = await next(event);
    session?.onToolJudge(event, result);
    return result;
  });
  const observedTools = createToolPattern('shell', 'opaque', 'edit', 'read', 'search', 'subagent');
  on(
    'tool.run',
    { tool: new RegExp(`^(mcp__|(${observedTools})$)`) },
    ($, event, next) => session?.onToolRun(createApi($), event, next) ?? next(event),
  );
}
