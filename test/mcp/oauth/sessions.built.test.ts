import { describe, expect, type TestContext, test } from 'vitest';
import { listTools } from '../../../src/mcp/list-tools.ts';
import { openCredentialsFile, readLoginStatus } from '../../../src/mcp/oauth/credentials-file.ts';
import { logIn } from '../../../src/mcp/oauth/login.ts';
import { createStoredCredentials } from '../../../src/mcp/oauth/stored-credentials.ts';
import { runSpeculate } from '../../harness/cli.ts';
import { createFixture, readFiles } from '../../harness/fixture.ts';
import { startWrap } from '../../harness/mcp-client.ts';
import { createSettings } from '../../harness/recorded-session.ts';
import { createFakeBrowser, startProtectedServer } from './issuer.ts';

async function createSessionHarness(context: TestContext, { isLoggedIn = true } = {}) {
  const server = await startProtectedServer(context);
  const fixture = createFixture(context);
  const settings = createSettings(fixture.state);
  const browserEnv = { BROWSER: createFakeBrowser(context) };
  if (isLoggedIn) await logIn(settings, server, { show: (url) => void fetch(url).catch(() => {}) });
  server.activity.rejectionCount = 0;
  const startClient = (env = {}) => startWrap(context, ['--mode', 'off', '--url', server.url], { fixture, env });
  const connectClient = async (env = {}) => {
    const client = startClient(env);
    expect(await client.initialize()).toHaveProperty('result');
    await client.request('ping');
    return client;
  };
  /** Blocks the issuer's responses until the returned function is called. */
  const blockIssuer = () => {
    let release = () => {};
    server.options.barrier = new Promise<void>((resolve) => {
      release = resolve;
    });
    return release;
  };
  const expireStoredToken = () =>
    openCredentialsFile(settings, server.url).update(
      (record) => record?.tokens && { ...record, tokens: { ...record.tokens, issuedAt: 0, expiresAt: 1 } },
    );
  return {
    server,
    fixture,
    settings,
    browserEnv,
    startClient,
    connectClient,
    blockIssuer,
    expireStoredToken,
  };
}

describe('credentials in a session', () => {
  test('five calls in each of five processes share one token refresh', async (context) => {
    const { server, connectClient, blockIssuer } = await createSessionHarness(context);
    const clients = await Promise.all([1, 2, 3, 4, 5].map(() => connectClient()));
    for (const round of [1, 2]) {
      const release = blockIssuer();
      server.expireTokens();
      const responses = clients.flatMap((client) =>
        [...'abcde'].map((id) => client.callToolForJson('get_item', { id })),
      );
      await expect.poll(() => server.activity.rejectionCount).toBe(25 * round);
      release();
      expect((await Promise.all(responses)).map(({ id }) => id).join('')).toBe('abcde'.repeat(5));
      expect(server.activity.refreshCount).toBe(round);
    }
  });

  test('a token is refreshed before it is rejected, even with SPECULATE_DISABLE', async (context) => {
    const { server, connectClient, expireStoredToken } = await createSessionHarness(context);
    await expireStoredToken();
    server.expireTokens();
    await connectClient({ SPECULATE_DISABLE: '1' });
    expect(server.activity).toMatchObject({ refreshCount: 1, rejectionCount: 0 });
  });

  test('the OAuth library is not loaded while the token is valid', async (context) => {
    const { server, connectClient } = await createSessionHarness(context);
    const client = await connectClient({ NODE_DEBUG: 'esm' });
    const library = '@modelcontextprotocol/client';
    expect(client.stderr).not.toContain(library);
    server.expireTokens();
    await client.request('ping');
    await expect.poll(() => client.stderr).toContain(library);
  });

  test('the command in the error message works for a server with a separate config', async (context) => {
    const { server, fixture, browserEnv } = await createSessionHarness(context, { isLoggedIn: false });
    const url = `${server.url}?key=hunter2`;
    const config = { servers: { tracker: { url, oauth: { clientId: 'mine' } } } };
    const client = startWrap(context, ['--url', url], { fixture, config });
    const { message } = (await client.initialize()).error;
    await runSpeculate(fixture, message.split('run: speculate ')[1].split(' '), browserEnv);
    expect(await client.initialize()).toHaveProperty('result');
    expect(server.activity.authorizeQueries[0]?.get('client_id')).toBe('mine');
    expect(message + JSON.stringify(readFiles(fixture.state))).not.toContain('hunter2');
  });

  test('a refresh completes if the client exits during the refresh', async (context) => {
    const { server, settings, startClient, blockIssuer, expireStoredToken } = await createSessionHarness(context);
    await expireStoredToken();
    const release = blockIssuer();
    const client = startClient();
    client.initialize().catch(() => {});
    await expect.poll(() => server.activity.refreshCount).toBe(1);
    client.child.kill();
    release();
    await client.exited;
    expect(openCredentialsFile(settings, server.url).read()?.tokens?.refresh).toBe(server.activity.secrets[3]);
  });

  test('a login is required after a revocation, but not after an outage of the issuer', async (context) => {
    const { server, fixture, browserEnv, connectClient } = await createSessionHarness(context);
    const client = await connectClient();
    server.expireTokens();
    server.options.isUnavailable = true;
    expect((await client.callTool('get_item')).error.message).toMatch(/could not be refreshed.*503/);
    server.options.isUnavailable = false;
    expect(await client.callTool('get_item')).toHaveProperty('result');

    server.expireTokens();
    server.revokeRefreshTokens();
    expect((await client.callTool('get_item')).error.message).toContain(`run: speculate auth ${server.url}`);
    await runSpeculate(fixture, ['auth'], browserEnv);
    expect(await client.callTool('get_item')).toHaveProperty('result');
  });

  test('three processes without credentials share one browser login', async (context) => {
    const { server, browserEnv, connectClient, blockIssuer } = await createSessionHarness(context, {
      isLoggedIn: false,
    });
    const release = blockIssuer();
    const clients = Promise.all([1, 2, 3].map(() => connectClient(browserEnv)));
    await expect.poll(() => server.activity.rejectionCount).toBe(3);
    release();
    await clients;
    expect([server.activity.registrationCount, server.activity.authorizeQueries.length]).toEqual([1, 1]);
  });

  test('a user who denied access is not prompted again', async (context) => {
    const { server, browserEnv, startClient } = await createSessionHarness(context, { isLoggedIn: false });
    server.options.deniesAccess = true;
    const client = startClient(browserEnv);
    expect((await client.initialize()).error.message).toContain('access_denied');
    expect((await client.initialize()).error.message).toContain('speculate auth');
    expect(server.activity.authorizeQueries).toHaveLength(1);
  });

  test('a background request may refresh the token, but never starts a login', async (context) => {
    const { server, settings, browserEnv } = await createSessionHarness(context);
    process.env.BROWSER = browserEnv.BROWSER;
    context.onTestFinished(() => void delete process.env.BROWSER);
    const listToolsInBackground = () =>
      listTools({ url: server.url, credentials: createStoredCredentials(settings, server.url) });
    server.expireTokens();
    expect(await listToolsInBackground()).toHaveLength(4);
    server.options.requiredScope = 'write';
    await expect(listToolsInBackground()).rejects.toThrow('403');
    expect(openCredentialsFile(settings, server.url).read()?.wantedScope).toBeUndefined();
    server.expireTokens();
    server.revokeRefreshTokens();
    await expect(listToolsInBackground()).rejects.toThrow('401');
    expect([server.activity.registrationCount, readLoginStatus(settings, server.url).loggedIn]).toEqual([1, false]);
  });

  test('without a browser, the next login requests the scope that a real call lacked', async (context) => {
    const { server, fixture, browserEnv, connectClient } = await createSessionHarness(context);
    const client = await connectClient();
    server.options.requiredScope = 'write';
    expect((await client.callTool('update_item')).error.message).toMatch(/scope "write".*speculate auth/);
    await runSpeculate(fixture, ['auth', server.url], browserEnv);
    expect(server.activity.authorizeQueries.map((query) => query.get('scope'))).toEqual(['read', 'read write']);
    expect(await client.callTool('update_item')).toHaveProperty('result');
  });
});
