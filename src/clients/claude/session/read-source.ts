import type { ServerInfo } from '../../../engine/events.ts';
import type { JobId } from '../../../engine/job.ts';
import type { McpCall, McpRead } from '../../../engine/operation.ts';
import { getEligibility, isRead } from '../../../engine/reads/eligibility.ts';
import type { Settings } from '../../../engine/settings.ts';
import { classifyErrorText } from '../../../mcp/prefetch/cache.ts';
import type { ReadSource } from '../../../mcp/prefetch/host-connection.ts';
import { isLoopback } from '../../../platform/loopback.ts';
import type { RunOutcome } from '../../../runner/runner.ts';
import { isEnvelopeKey, type ListedServer, type ModCalls, type ToolUse } from '../protocol.ts';
import { normalizeName } from '../settings.ts';

/** The MCP servers that the mod lists. Their prefetches use Claude Code's connections. */
export class ModReadSource implements ReadSource {
  readonly #mod: ModCalls;
  readonly #settings: Settings;
  readonly #servers = new Map<string, { info: ServerInfo; prefix: string }>();

  constructor(mod: ModCalls, settings: Settings) {
    this.#mod = mod;
    this.#settings = settings;
  }

  registerServer({ name, transport, origin, tools }: ListedServer): ServerInfo {
    const defaultPrefix = `mcp__${normalizeName(name)}__`;
    const firstToolName = tools[0]?.name ?? defaultPrefix;
    const prefix = firstToolName.startsWith(defaultPrefix) ? defaultPrefix : parseToolPrefix(firstToolName);
    const isLocal = !origin || isLoopback(new URL(origin).host);
    const info: ServerInfo = {
      name,
      // The mod cannot read a server's command or path. Transcripts also provide only the name.
      identity: name,
      location: transport === 'claudeai-proxy' ? 'connector' : isLocal ? 'local' : 'remote',
      tools: tools.map((tool) => ({ ...tool, name: tool.name.slice(prefix.length) })),
    };
    this.#servers.set(name, { info, prefix });
    return info;
  }

  toMcpCall({ tool: fullName, input: args, readOnly = false }: ToolUse): McpCall {
    const registeredServer = [...this.#servers.values()].find(({ info, prefix }) =>
      info.tools.some(({ name }) => prefix + name === fullName),
    );
    const prefix = registeredServer?.prefix ?? parseToolPrefix(fullName);
    const server = registeredServer?.info.name ?? prefix.slice('mcp__'.length, -2);
    const tool = fullName.slice(prefix.length);
    return { kind: 'mcp', server, tool, args, readOnly: isRead(server, { name: tool, readOnly }, this.#settings) };
  }

  /** Returns the client's name for `tool`, or undefined if the read is ineligible with `args`. */
  findToolName({ server, tool, args }: McpRead): string | undefined {
    const registeredServer = this.#servers.get(server);
    const info = registeredServer?.info.tools.find(({ name }) => name === tool);
    const params = Object.keys(args);
    if (!registeredServer || !info || params.some(isEnvelopeKey)) return undefined;
    // The mod cannot read schemas, so the parameter names come from the predicted arguments.
    return getEligibility(registeredServer.info, { ...info, params }, this.#settings).eligible
      ? registeredServer.prefix + tool
      : undefined;
  }

  async fetch(jobId: JobId, read: McpRead): Promise<RunOutcome> {
    const name = this.findToolName(read);
    const response = name ? await this.#mod.fetch(jobId, name, read.args) : 'refused';
    if (typeof response === 'string')
      return { failure: { reason: response === 'refused' ? 'not-permitted' : response } };
    return response.failed
      ? { failure: { reason: classifyErrorText(response.text) } }
      : { result: response.text, callMs: response.callMs };
  }

  drop(jobId: JobId): void {
    this.#mod.drop(jobId);
  }
}

function parseToolPrefix(fullName: string): string {
  return fullName.match(/^mcp__.+?__/)?.[0] ?? 'mcp__';
}
