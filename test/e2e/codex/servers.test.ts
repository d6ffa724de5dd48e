import { createServer } from 'node:http';
import { stringify, type TomlTable } from 'smol-toml';
import { describe, type TestContext, test } from 'vitest';
import { codexBinary, createCodexHarness } from '../../harness/codex.ts';
import { writeFiles } from '../../harness/files.ts';
import { createFixture, type Fixture } from '../../harness/fixture.ts';
import { listenForTest } from '../../harness/loopback.ts';
import { createMockListener, createMockServer, startMockHttpServer } from '../../harness/mcp-server.ts';
import { requireTool } from '../../harness/requirements.ts';
import { runSession } from '../../harness/session.ts';
import { parseReport, readTrace } from '../../harness/trace.ts';
import { readListsAndDetails, toServerEntry } from './harness.ts';

const run: string[] = [];
const slowServerOptions = { latencyMs: 80 };

function createCodexFixture(context: TestContext): Fixture {
  requireTool(context, 'codex', codexBinary);
  return createFixture(context);
}

function listServedServers(fixture: Fixture): Set<string> {
  const served = readTrace(fixture).flatMap((entry) =>
    entry.type === 'hit' || entry.type === 'join' ? entry.work : [],
  );
  return new Set(served.flatMap((operation) => (operation.kind === 'read' ? operation.server : [])));
}

describe.concurrent("Codex's MCP servers", () => {
  test("a profile's server is wrapped with the profile's command, and keeps its variables and filter", async (context) => {
    const fixture = createCodexFixture(context);
    const [savedServer, profileServer] = [createMockServer(context), createMockServer(context, slowServerOptions)];
    const guardedArgs = ['-c', 'test "$CUSTOM$PASSED" = ab && exec "$@"', 'sh', ...profileServer.command];
    const entry = { command: 'sh', args: guardedArgs, env: { CUSTOM: 'a' }, env_vars: ['PASSED'] };
    writeFiles(fixture.home, { '.codex/work.config.toml': stringify({ mcp_servers: { 'my-tracker': entry } }) });
    const options = {
      run,
      servers: { 'my-tracker': toServerEntry(savedServer) },
      deny: { tools: ['my-tracker/get_blob'] },
      clientArgs: ['--profile', 'work'],
      env: { PASSED: 'b' },
    };
    await runSession(context, createCodexHarness(), fixture, options, async (agent) => {
      await readListsAndDetails(agent, 'my-tracker');
      context.expect((await agent.mcp('my-tracker', 'get_blob', { bytes: 1 })).failed).toBe(true);
    });
    context.expect(savedServer.listCalls()).toEqual([]);
    context.expect(listServedServers(fixture)).toEqual(new Set(['my-tracker']));
  });

  test.for<{ condition: string; config: TomlTable }>([
    {
      condition: 'Codex would request approval for it',
      config: { mcp_servers: { a: { tools: { get_item: { approval_mode: 'prompt' } } } } },
    },
    {
      condition: 'a user hook matches it',
      config: { hooks: { PreToolUse: [{ matcher: 'mcp__a__get.*', hooks: [{ type: 'command', command: 'true' }] }] } },
    },
  ])('a learned read is no longer prefetched once $condition', async ({ config }, context) => {
    const fixture = createCodexFixture(context);
    const server = createMockServer(context, slowServerOptions);
    const options = { run, servers: { a: toServerEntry(server) } };
    await runSession(context, createCodexHarness(), fixture, options, (agent) => readListsAndDetails(agent, 'a'));
    context.expect(listServedServers(fixture).size).toBe(1);
    const callCountBefore = server.listCalls().length;
    await runSession(context, createCodexHarness({ config }), fixture, options, async (agent) => {
      for (const query of 'abc') await agent.mcp('a', 'list_items', { query });
    });
    context
      .expect(readTrace(fixture).findLast(({ type }) => type === 'discard'))
      .toMatchObject({ reason: 'not-permitted' });
    context
      .expect(
        server
          .listCalls()
          .slice(callCountBefore)
          .map(({ tool }) => tool),
      )
      .not.toContain('get_item');
  });

  test('HTTP servers are relayed with their token, unless credentials or a key depend on the URL', async (context) => {
    const fixture = createCodexFixture(context);
    const [open, token] = [
      await startMockHttpServer(context, slowServerOptions),
      await startMockHttpServer(context, slowServerOptions),
    ];
    const listener = createMockListener();
    const origin: string = await listenForTest(
      context,
      createServer((request, response) => {
        if (!request.url?.includes('oauth-authorization-server')) return listener(request, response);
        const metadata = { issuer: origin, authorization_endpoint: `${origin}/a`, token_endpoint: `${origin}/t` };
        response.setHeader('content-type', 'application/json').end(JSON.stringify(metadata));
      }),
    );
    const servers = {
      open: { url: open.url },
      token: { url: token.url, bearer_token_env_var: 'TOKEN' },
      keyed: { url: `${open.url}?key=hush` },
      login: { url: `${origin}/mcp` },
    };
    const options = { run, servers, env: { TOKEN: 'hush' } };
    const { stderr } = await runSession(context, createCodexHarness(), fixture, options, async (agent) => {
      await readListsAndDetails(agent, 'open');
      await readListsAndDetails(agent, 'token');
      context.expect((await agent.mcp('login', 'get_item', { id: 'a' })).failed).toBe(false);
    });
    context.expect(listServedServers(fixture)).toContain('token');
    context
      .expect(new Set(token.requests.map(({ headers }) => headers.authorization)))
      .toEqual(new Set(['Bearer hush']));
    context.expect(stderr).toContain("keyed is not wrapped: the server's URL may contain a key");
    context.expect(stderr).toContain('login is not wrapped: the server may need OAuth credentials');
    context.expect(stderr).not.toContain('hush');
  });

  test("a project's server is not started for a project that is not trusted", async (context) => {
    const fixture = createCodexFixture(context);
    const server = createMockServer(context);
    writeFiles(fixture.project, {
      '.codex/config.toml': stringify({ mcp_servers: { untrusted: toServerEntry(server) } }),
    });
    const harness = createCodexHarness({ config: { projects: { [fixture.project]: { trust_level: 'untrusted' } } } });
    const session = await runSession(context, harness, fixture, { run }, async (agent) => {
      context.expect((await agent.mcp('untrusted', 'get_item', { id: 'a' })).failed).toBe(true);
    });
    context.expect(parseReport(session).observe.active).toBe('hooks');
    context.expect(server.listCalls()).toEqual([]);
  });
});
