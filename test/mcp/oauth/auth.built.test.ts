import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { openCredentialsFile } from '../../../src/mcp/oauth/credentials-file.ts';
import { isLoggedIn, needsLogin } from '../../../src/mcp/oauth/login.ts';
import { runSpeculate } from '../../harness/cli.ts';
import { writeFiles } from '../../harness/files.ts';
import { createFixture, readFiles } from '../../harness/fixture.ts';
import { listenForTest } from '../../harness/loopback.ts';
import { startMockHttpServer } from '../../harness/mcp-server.ts';
import { createSettings } from '../../harness/recorded-session.ts';
import { createFakeBrowser, type IssuerOptions, startProtectedServer } from './issuer.ts';

async function createAuthHarness(context: TestContext, options?: IssuerOptions) {
  const server = await startProtectedServer(context, options);
  const fixture = createFixture(context);
  const env = { BROWSER: createFakeBrowser(context), SECRET: 'hunter2' };
  const runCli = (...args: string[]) => runSpeculate(fixture, args, env);
  const writeServerConfig = (servers: object) => {
    writeFiles(fixture.root, { 'config.jsonc': JSON.stringify({ servers }) });
    return ['--config', join(fixture.root, 'config.jsonc')];
  };
  const settings = createSettings(fixture.state);
  return {
    server,
    fixture,
    runCli,
    writeServerConfig,
    settings,
    credentialsDirectory: join(fixture.state, 'logins'),
  };
}

describe('speculate auth', () => {
  test('stores the tokens of one login privately until --forget', async (context) => {
    const { server, fixture, runCli, writeServerConfig, settings, credentialsDirectory } =
      await createAuthHarness(context);
    const config = writeServerConfig({ tracker: { url: server.url } });
    expect([await needsLogin(server), await isLoggedIn(settings, server)]).toEqual([true, false]);
    const first = await runCli('auth', 'tracker', ...config);
    expect(first).toMatchObject({ exitCode: 0, stdout: expect.stringContaining('Logged in to 127.0.0.1') });
    expect(await isLoggedIn(settings, server)).toBe(true);
    expect(await isLoggedIn(settings, { url: server.url.replace('/mcp', '/other') })).toBe(false);
    const modes = [
      credentialsDirectory,
      ...readdirSync(credentialsDirectory).map((name) => join(credentialsDirectory, name)),
    ].map((path) => statSync(path).mode & 0o777);
    expect(modes).toEqual([0o700, 0o600]);

    const [repeated, doctor] = await Promise.all([runCli('auth'), runCli('doctor', ...config)]);
    expect(repeated.stdout).toContain('Already logged in');
    expect(doctor.stdout).toMatch(/Login: from http.*the token expires \d{4}-.*\n.*3 of 4 tools/);
    expect(server.activity.authorizeQueries).toHaveLength(1);
    for (const secret of server.activity.secrets) expect(first.all + repeated.all + doctor.all).not.toContain(secret);

    expect((await runCli('auth', '127.0.0.1', '--forget')).stdout).toContain('Deleted the login');
    for (const secret of server.activity.secrets)
      expect(JSON.stringify(readFiles(fixture.state))).not.toContain(secret);
  });

  test('accepts a pasted redirect URL only with the expected state', async (context) => {
    const { server, runCli } = await createAuthHarness(context);
    const auth = runCli('auth', server.url, '--no-browser');
    let stderrText = '';
    auth.stderr.on('data', (chunk) => {
      stderrText += chunk;
    });
    await expect.poll(() => stderrText).toContain('Paste');
    const authorizeResponse = await fetch(stderrText.match(/http\S+/)?.[0] as string, { redirect: 'manual' });
    const redirectUrl = authorizeResponse.headers.get('location') as string;
    const foreignUrl = redirectUrl.replace('state=', 'state=x');
    expect((await fetch(foreignUrl)).status).toBe(400);
    auth.stdin.write(`${foreignUrl}\n  "${redirectUrl}" \r\n`);
    expect(await auth).toMatchObject({
      exitCode: 0,
      stderr: expect.stringContaining('not the redirect URL of this login'),
    });
    expect(server.activity.authorizeQueries).toHaveLength(1);
  });

  test('uses the configured client if the issuer has no dynamic registration', async (context) => {
    const { server, runCli, writeServerConfig } = await createAuthHarness(context, {
      metadata: { registration_endpoint: undefined },
    });
    expect((await runCli('auth', server.url)).stderr).toContain('set oauth.clientId');
    const oauth = { clientId: 'mine', clientSecret: `\${SECRET}`, scope: 'read admin' };
    expect((await runCli('auth', ...writeServerConfig({ tracker: { url: server.url, oauth } }))).exitCode).toBe(0);
    expect(server.activity.authorizeQueries.map((query) => [query.get('client_id'), query.get('scope')])).toEqual([
      ['mine', 'read admin'],
    ]);
  });

  test.for<[string, IssuerOptions]>([
    ['omits code_challenge_methods_supported', { metadata: { code_challenge_methods_supported: undefined } }],
    ['lists no challenge method', { metadata: { code_challenge_methods_supported: [] } }],
    ['lists only the plain method', { metadata: { code_challenge_methods_supported: ['plain'] } }],
    ['publishes no metadata', { withoutIssuerMetadata: true }],
  ])('neither registers nor authorizes with an issuer that %s', async ([, options], context) => {
    const { server, fixture, runCli } = await createAuthHarness(context, options);
    const { exitCode, stderr } = await runCli('auth', server.url);
    expect([exitCode, stderr]).toEqual([1, expect.stringContaining('S256 in code_challenge_methods_supported')]);
    expect([server.activity.registrationCount, server.activity.authorizeQueries, readFiles(fixture.state)]).toEqual([
      0,
      [],
      {},
    ]);
  });

  test('sends the server URL without its query as resource if no metadata names one', async (context) => {
    // The token endpoint rejects any other resource.
    const { server, runCli, settings } = await createAuthHarness(context, { withoutResourceMetadata: true });
    server.options.requiredScope = '';
    expect((await runCli('auth', `${server.url}?key=hunter2`)).exitCode).toBe(0);
    expect(server.activity.authorizeQueries.map((query) => query.get('resource'))).toEqual([server.url]);
    for (const refreshCount of [1, 2]) {
      server.expireTokens();
      expect([await isLoggedIn(settings, server), server.activity.refreshCount]).toEqual([true, refreshCount]);
      // Version 1 stored no resource for such a server.
      await openCredentialsFile(settings, server.url).update((record) => record && { ...record, resource: undefined });
    }
  });

  test.for<[string, IssuerOptions, string]>([
    ['the user denies access', { deniesAccess: true }, 'access_denied'],
    ['the token endpoint is unavailable', { isUnavailable: true }, 'HTTP 503'],
    ['the metadata names another resource', { resource: 'http://127.0.0.1/other' }, 'another resource'],
    [
      'the authorization endpoint is a file URL',
      { metadata: { authorization_endpoint: 'file:///nothing' } },
      'needs https',
    ],
  ])('fails without storing credentials if %s', async ([, options, message], context) => {
    const { server, fixture, runCli } = await createAuthHarness(context, options);
    const { exitCode, stderr } = await runCli('auth', server.url);
    expect([exitCode, stderr.split('\n').at(-1)]).toEqual([1, expect.stringContaining(message)]);
    expect(readFiles(fixture.state)).toEqual({});
  });

  test('distinguishes a public server, an unknown name and a corrupt credentials file', async (context) => {
    const { server, runCli, credentialsDirectory } = await createAuthHarness(context);
    const publicServer = await startMockHttpServer(context);
    expect(await needsLogin(publicServer)).toBe(false);
    const outcomes = await Promise.all(
      [publicServer.url, 'trakcer', '--forget', server.url].map((argument) => runCli('auth', argument)),
    );
    expect(outcomes.map(({ exitCode }) => exitCode)).toEqual([0, 1, 1, 0]);
    expect(outcomes[0]?.stdout).toContain('needs no login');
    writeFileSync(join(credentialsDirectory, readdirSync(credentialsDirectory)[0] as string), '{"vers');
    expect((await runCli('auth', server.url)).stderr).toContain('corrupt');
    expect((await runCli('auth', server.url, '--forget')).stdout).toContain('Deleted the login');
  });
});

test('auth redacts a key that the server quotes', async (context) => {
  const quotingServer = createServer(({ url }, response) => {
    response.writeHead(400, { 'content-type': 'text/plain' }).end(`No route for ${url}`);
  });
  const url = await listenForTest(context, quotingServer);
  const { exitCode, stderr } = await runSpeculate(createFixture(context), ['auth', `${url}?key=hunter2`]);
  expect([exitCode, stderr]).toEqual([1, expect.stringContaining('?key=***')]);
});
