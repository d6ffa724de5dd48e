import type { ToolInfo } from '../../../engine/events.ts';
import { type ListedServer, pluginName } from '../protocol.ts';
import type { DescribeEvent, ModApi } from './api.ts';

interface TrackedServer extends Omit<ListedServer, 'tools'> {
  tools: Map<string, ToolInfo>;
  /** The number of unfinished `tool.check` queries for the server's tools. */
  pendingQueryCount: number;
}

/** The session's MCP servers, collected from the tools that the client describes to the model. */
export class ServerCatalog {
  readonly #api: ModApi;
  readonly #onChange: (server: ListedServer) => void;
  readonly #servers = new Map<string, TrackedServer>();

  constructor(api: ModApi, onChange: (server: ListedServer) => void) {
    this.#api = api;
    this.#onChange = onChange;
  }

  /** The calling hook must await this method, or the mod's hooks do not receive the `tool.check` query. */
  async onToolDescribe({ tool, provider, mcpServer }: DescribeEvent): Promise<void> {
    if (!mcpServer || tool.startsWith(`mcp__${pluginName}__`)) return;
    const name = provider.plugin.match(/^mcp:(.+)/)?.[1] ?? (tool.split('__')[1] as string);
    const { type: transport, origin } = mcpServer;
    let server = this.#servers.get(name);
    if (server?.transport !== transport || server.origin !== origin) {
      server = { name, transport, origin, tools: new Map(), pendingQueryCount: 0 };
      this.#servers.set(name, server);
    }
    if (server.tools.has(tool)) return;
    server.tools.set(tool, { name: tool, readOnly: false });
    server.pendingQueryCount++;
    // No list has the read-only hint. For this query, the mod's `tool.check` hook passes the hint to `setReadOnly`.
    await this.#api.tool.check({ tool, input: {} }).catch(() => {});
    if (--server.pendingQueryCount === 0) this.#publishServer(server);
  }

  setReadOnly(tool: string, readOnly: boolean): void {
    for (const server of this.#servers.values()) {
      const toolInfo = server.tools.get(tool);
      if (!toolInfo || toolInfo.readOnly === readOnly) continue;
      toolInfo.readOnly = readOnly;
      if (server.pendingQueryCount === 0) this.#publishServer(server);
    }
  }

  hasTool(server: string, tool: string): boolean {
    return this.#servers.get(server)?.tools.has(tool) ?? false;
  }

  publishAll(): void {
    for (const server of this.#servers.values()) this.#publishServer(server);
  }

  #publishServer({ name, transport, origin, tools }: TrackedServer): void {
    this.#onChange({ name, transport, origin, tools: [...tools.values()] });
  }
}
