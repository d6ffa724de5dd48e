import { pathToFileURL } from 'node:url';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { describe, type TestContext, test } from 'vitest';
import { getEligibility } from '../../src/engine/reads/eligibility.ts';
import { defaultSettings } from '../../src/engine/settings.ts';
import { type ToolDefinition, toToolInfo } from '../../src/mcp/tools.ts';
import { createFixture } from '../harness/fixture.ts';
import { clientInfo, createWrapCommand, StdioClient, startHttpWrap, startWrap } from '../harness/mcp-client.ts';
import { startMockHttpServer } from '../harness/mcp-server.ts';
import { requireTool } from '../harness/requirements.ts';
import { findToolPath } from '../harness/tools.ts';

const capabilities = { roots: {}, sampling: {}, elicitation: {} };
const serverScripts = {
  everything: '@modelcontextprotocol/server-everything/dist/index.js',
  filesystem: '@modelcontextprotocol/server-filesystem/dist/index.js',
  memory: '@modelcontextprotocol/server-memory/dist/index.js',
  'sequential-thinking': '@modelcontextprotocol/server-sequential-thinking/dist/index.js',
  playwright: '@playwright/mcp/cli.js',
};

const markIneligible = (...names: string[]) => Object.fromEntries(names.map((name) => [name, false]));
/** Every tool named here is declared read-only. */
const expectedEligibility: Record<string, Record<string, boolean>> = {
  everything: markIneligible('get-env', 'trigger-long-running-operation'),
  filesystem: { read_text_file: true },
  memory: { search_nodes: true },
  'sequential-thinking': markIneligible('sequentialthinking'),
  playwright: markIneligible(
    ...['snapshot', 'find', 'take_screenshot', 'console_messages', 'network_requests', 'wait_for'].map(
      (name) => `browser_${name}`,
    ),
  ),
};

function createServerCommand(context: TestContext, script: string): string[] {
  return [process.execPath, requireTool(context, script, findToolPath(script))];
}

async function fetchTools(client: StdioClient): Promise<ToolDefinition[]> {
  await client.initialize('session', capabilities);
  // Some tools are added once the handshake is complete.
  await client.request('ping');
  return (await client.request('tools/list')).result.tools;
}

describe.concurrent('real servers', () => {
  test.for(Object.entries(serverScripts))(
    '%s lists the same tools through wrap, with the expected eligibility',
    async ([name, script], context) => {
      const command = createServerCommand(context, script);
      const directTools = await fetchTools(new StdioClient(context, command, createFixture(context)));
      const wrappedTools = await fetchTools(startWrap(context, ['--', ...command]));
      context.expect(wrappedTools.filter(({ name }) => name !== 'speculate__stats')).toEqual(directTools);
      // The server offers this tool only to a client that declares roots.
      if (name === 'everything') context.expect(wrappedTools.map(({ name }) => name)).toContain('get-roots-list');

      const server = { name: 'any', identity: 'any', location: 'local', tools: directTools.map(toToolInfo) } as const;
      const eligibilityEntries = server.tools.map((tool) => [
        tool.name,
        getEligibility(server, tool, defaultSettings).eligible,
      ]);
      context.expect(Object.fromEntries(eligibilityEntries)).toMatchObject(expectedEligibility[name] ?? {});
    },
  );
});

/** The parts of the two SDKs that these tests use are compatible, so version 1 is typed as version 2. */
async function loadSdk(context: TestContext, version: number) {
  if (version === 2) return { Client, StdioClientTransport, StreamableHTTPClientTransport };
  const importModule = (file: string) => {
    const path = findToolPath(`@modelcontextprotocol/sdk/dist/esm/client/${file}.js`);
    return import(pathToFileURL(requireTool(context, 'version 1 of the SDK', path)).href);
  };
  return Object.assign({}, ...(await Promise.all(['index', 'stdio', 'streamableHttp'].map(importModule)))) as never;
}

async function connectThroughWrap(
  context: TestContext,
  version: number,
  transport: string,
  args: string[],
  client: Client,
) {
  const sdk = await loadSdk(context, version);
  const {
    command: [command, ...commandArguments],
    fixture,
  } = createWrapCommand(context, args);
  await client.connect(
    transport === 'HTTP'
      ? new sdk.StreamableHTTPClientTransport(new URL(await startHttpWrap(context, args)))
      : new sdk.StdioClientTransport({
          command,
          args: commandArguments,
          env: fixture.env,
          cwd: fixture.project,
          stderr: 'ignore',
        }),
  );
  context.onTestFinished(() => client.close());
  await context.expect.poll(async () => (await client.listTools()).tools.at(-1)?.name).toBe('speculate__stats');
}

describe.concurrent.for(['stdio', 'HTTP'])('official clients on %s', (transport) => {
  test.for([1, 2])('SDK %i uses tools, sampling, resources and prompts', async (version, context) => {
    const client = new (await loadSdk(context, version)).Client(clientInfo, { capabilities });
    client.fallbackRequestHandler = async ({ method }) =>
      method === 'roots/list'
        ? { roots: [] }
        : { role: 'assistant', model: 'm', content: { type: 'text', text: 'Sampled' } };
    await connectThroughWrap(
      context,
      version,
      transport,
      ['--', ...createServerCommand(context, serverScripts.everything)],
      client,
    );
    const callTool = async (name: string, args: Record<string, unknown>) =>
      JSON.stringify(await client.callTool({ name, arguments: args }));
    context.expect(await callTool('echo', { message: 'Hello 🙂' })).toContain('Hello 🙂');
    context.expect(await callTool('trigger-sampling-request', { prompt: 'Hi' })).toContain('Sampled');
    context.expect(await callTool('speculate__stats', {})).toContain('hitRate');
    const uri = (await client.listResources()).resources[0]?.uri ?? '';
    context.expect((await client.readResource({ uri })).contents[0]?.uri).toBe(uri);
    context.expect((await client.getPrompt({ name: 'simple-prompt' })).messages).toHaveLength(1);
  });

  test.for([
    ['stateless', '2026-07-28'],
    ['session', '2025-11-25'],
  ] as const)('SDK 2 negotiates the protocol version of a %s server', async ([protocol, version], context) => {
    const client = new Client(clientInfo, { versionNegotiation: { mode: 'auto' } });
    await connectThroughWrap(
      context,
      2,
      transport,
      ['--url', (await startMockHttpServer(context, { protocol })).url],
      client,
    );
    context.expect(client.getNegotiatedProtocolVersion()).toBe(version);
    for (const name of ['list_items', 'speculate__stats']) {
      context.expect((await client.callTool({ name, arguments: {} })).isError).toBeUndefined();
    }
  });
});
