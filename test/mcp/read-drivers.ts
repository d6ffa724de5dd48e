// One interface for the two read sources: a wrapper, and Claude Code's mod.
import { join } from 'node:path';
import type { TestContext } from 'vitest';
import type { Config } from '../../src/config/schema.ts';
import type { JsonObject } from '../../src/engine/operation.ts';
import type { Summary } from '../../src/stats/summary.ts';
import { createClaudeHarness } from '../harness/claude.ts';
import { writeFiles } from '../harness/files.ts';
import type { Fixture } from '../harness/fixture.ts';
import { createStatelessMeta, type StdioClient, startWrap } from '../harness/mcp-client.ts';
import type { MockServer } from '../harness/mcp-server.ts';
import { requireTool } from '../harness/requirements.ts';
import { runSession } from '../harness/session.ts';

export interface ReadClient {
  /** Returns the text of the result or of the error. */
  callTool(server: string, tool: string, args: JsonObject): Promise<string>;
  /** Returns the stats tool's result in the session of `server`, or undefined if the tool is not offered. */
  getStats(server: string): Promise<Summary | undefined>;
}

export interface DriverSetup {
  fixture: Fixture;
  servers: Record<string, MockServer>;
  config: Config;
}

/** Runs one session to completion. */
export type ReadDriver = (
  context: TestContext,
  setup: DriverSetup,
  script: (readClient: ReadClient) => Promise<void>,
) => Promise<void>;

const runWithWrap: ReadDriver = async (context, { fixture, servers, config }, script) => {
  const clients = new Map<string, StdioClient>();
  for (const [name, { command }] of Object.entries(servers)) {
    const client = startWrap(context, ['--name', name, '--', ...command], { fixture, config });
    const probe = await client.request('server/discover', { _meta: createStatelessMeta() });
    await client.initialize(probe.result ? 'stateless' : 'session', { elicitation: {} });
    await client.listToolNames();
    clients.set(name, client);
  }
  const getClient = (server: string) => clients.get(server) as StdioClient;
  await script({
    callTool: async (server, tool, args) =>
      (await getClient(server).callTool(tool, args)).result.content?.[0].text ?? '',
    async getStats(server) {
      const isListed = (await getClient(server).listToolNames()).includes('speculate__stats');
      return isListed
        ? ((await getClient(server).callToolForJson('speculate__stats')) as unknown as Summary)
        : undefined;
    },
  });
  for (const client of clients.values()) {
    await client.close();
    context.expect(client.unread).toEqual([]);
  }
};

const runWithMod: ReadDriver = async (context, { fixture, servers, config }, script) => {
  const harness = createClaudeHarness();
  requireTool(context, 'Claude Code', harness.binary);
  writeFiles(fixture.root, { 'config.jsonc': JSON.stringify(config) });
  const entries = Object.entries(servers).map(([name, { command }]) => [
    name,
    { command: command[0], args: command.slice(1) },
  ]);
  const options = { run: ['--config', join(fixture.root, 'config.jsonc')], servers: Object.fromEntries(entries) };
  await runSession(context, harness, fixture, options, (agent) =>
    script({
      callTool: async (server, tool, args) => (await agent.mcp(server, tool, args)).output,
      async getStats() {
        const { output, failed } = await agent.mcp('speculate', 'stats');
        return failed ? undefined : JSON.parse(output);
      },
    }),
  );
};

export const drivers = { wrap: runWithWrap, "Claude Code's mod": runWithMod };
