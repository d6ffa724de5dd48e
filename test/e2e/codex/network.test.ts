// Tests proxies and private CAs. Each test starts its servers and proxies on loopback.
import { execFileSync, spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { createServer, request as sendRequest } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { join } from 'node:path';
import { parse } from 'smol-toml';
import { describe, type TestContext, test } from 'vitest';
import type { CodexConfig } from '../../../src/clients/codex/config.ts';
import { getLoginShell } from '../../../src/clients/codex/launch/shell-startup.ts';
import type { Script } from '../../harness/agent.ts';
import { runSpeculate } from '../../harness/cli.ts';
import { codexBinary, createCodexHarness } from '../../harness/codex.ts';
import { createTempDirectory, writeFiles } from '../../harness/files.ts';
import { createFixture } from '../../harness/fixture.ts';
import { listenForTest } from '../../harness/loopback.ts';
import { createMockListener, createMockServer, startMockHttpServer } from '../../harness/mcp-server.ts';
import { requireProgram, requireTool } from '../../harness/requirements.ts';
import { runSession, type SessionOptions } from '../../harness/session.ts';
import { parseReport } from '../../harness/trace.ts';

const token = 'mcp-secret';
const printNoProxy = 'env | grep -i ^no_proxy= | sort';

function createNetworkFixture(context: TestContext) {
  requireTool(context, 'codex', codexBinary);
  return createFixture(context);
}

/** Forwards plain HTTP requests to loopback ports, and rejects tunnels. */
async function startProxy(context: TestContext) {
  const requests: { url?: string; authorization?: string }[] = [];
  const server = createServer((request, response) => {
    const { url, method, headers } = request;
    requests.push({ url, authorization: headers.authorization });
    const target = URL.parse(url ?? '');
    if (target?.hostname !== '127.0.0.1') return void response.writeHead(502).end();
    const forwarded = sendRequest(target, { method, headers }, (upstreamResponse) =>
      upstreamResponse.pipe(response.writeHead(upstreamResponse.statusCode ?? 502, upstreamResponse.headers)),
    );
    request.pipe(forwarded.on('error', () => response.destroy()));
  });
  server.on('connect', (_, socket) => socket.on('error', () => {}).end('HTTP/1.1 403 Forbidden\r\n\r\n'));
  return { requests, url: await listenForTest(context, server) };
}

/** An HTTPS server whose certificate is signed by the CA in `caFile`, the only certificate in `caDirectory`. */
async function startPrivateServer(context: TestContext) {
  const [dir, caDirectory] = [createTempDirectory(context), createTempDirectory(context)];
  const caFile = join(caDirectory, 'ca.pem');
  const runOpenssl = (args: string, ...paths: string[]) =>
    execFileSync(requireProgram(context, 'openssl'), [...args.split(' '), ...paths], { cwd: dir, stdio: 'ignore' });
  const requestArgs = 'req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256';
  runOpenssl(`${requestArgs} -subj /CN=ca -keyout ca.key -out`, caFile);
  const extensions = '-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE';
  runOpenssl(`${requestArgs} -subj /CN=mcp ${extensions} -keyout key.pem -out cert.pem -CAkey ca.key -CA`, caFile);
  runOpenssl('rehash', caDirectory);
  const [key, cert] = ['key.pem', 'cert.pem'].map((name) => readFileSync(join(dir, name)));
  const origin = await listenForTest(context, createTlsServer({ key, cert }, createMockListener()));
  return { caFile, caDirectory, url: `${origin.replace('http:', 'https:')}/mcp` };
}

function createServerCall(context: TestContext, name: string): Script {
  return async (agent) =>
    context.expect(await agent.mcp(name, 'get_item', { id: 'a' })).toMatchObject({ failed: false });
}

describe.concurrent('behind a proxy', () => {
  test.for<{ variable: string; noProxy: Record<string, string>; observe: string }>([
    { variable: 'HTTP_PROXY', noProxy: {}, observe: 'hooks' },
    { variable: 'http_proxy', noProxy: { no_proxy: 'a.test' }, observe: 'proxy' },
    { variable: 'ALL_PROXY', noProxy: { NO_PROXY: '*', no_proxy: 'b.test' }, observe: 'hooks' },
  ])(
    '$variable with $noProxy: Codex connects to relays directly, and its children see no change',
    async (row, context) => {
      const fixture = createNetworkFixture(context);
      const [proxy, server] = [await startProxy(context), await startMockHttpServer(context)];
      const expected = Object.entries(row.noProxy)
        .map(([name, value]) => `${name}=${value}\n`)
        .join('');
      const serverEnvFile = join(fixture.root, 'server-env');
      const args = ['-c', `${printNoProxy} >"$0"; exec "$@"`, serverEnvFile, ...createMockServer(context).command];
      const servers = {
        remote: { url: server.url, bearer_token_env_var: 'TOKEN' },
        local: { command: 'sh', args, env_vars: ['NO_PROXY', 'no_proxy'] },
      };
      const env = { TOKEN: token, HIDDEN: 'x', [row.variable]: proxy.url, ...row.noProxy };
      const harness = createCodexHarness({
        transport: 'sse',
        config: { shell_environment_policy: { exclude: ['HIDDEN'] } },
      });
      const session = await runSession(
        context,
        harness,
        fixture,
        { run: ['--observe', row.observe], servers, env },
        async (agent) => {
          await createServerCall(context, 'remote')(agent);
          const cmd = `${printNoProxy}; printf %s "$HIDDEN"`;
          context.expect((await agent.shell(cmd)).output).toBe(expected);
          const call = { kind: 'native', tool: 'exec_command', args: { cmd, shell: 'sh', login: false } } as const;
          context.expect((await agent.call(call)).output).toBe(expected);
        },
      );
      context.expect(session.stderr).not.toContain('not wrapped');
      context.expect(parseReport(session).observe.active).toBe(row.observe);
      context.expect(proxy.requests.filter(({ authorization }) => authorization)).toEqual([]);
      context.expect(readFileSync(serverEnvFile, 'utf8')).toBe(expected);
    },
  );

  test.for([
    { file: '.codex/.env', text: 'NO_PROXY=a.test\n', reason: "Codex's .env file sets a proxy" },
    { file: '.bashrc', text: 'export NO_PROXY=a.test\n', reason: 'NO_PROXY lacks 127.0.0.1' },
  ])('no relay is used if $file sets NO_PROXY', async ({ file, text, reason }, context) => {
    const fixture = createNetworkFixture(context);
    requireTool(context, 'an account whose shell is bash', getLoginShell().match(/\/bash$/)?.[0]);
    writeFiles(fixture.home, { [file]: text });
    const [proxy, server] = [await startProxy(context), await startMockHttpServer(context)];
    const servers = { remote: { url: server.url, bearer_token_env_var: 'TOKEN' } };
    const options = { run: ['--observe', 'proxy'], servers, env: { TOKEN: token, HTTP_PROXY: proxy.url } };
    const session = await runSession(
      context,
      createCodexHarness({ transport: 'sse' }),
      fixture,
      options,
      createServerCall(context, 'remote'),
    );
    context.expect(session.stderr).toContain(`remote is not wrapped: ${reason}`);
    context.expect(session.stderr).toContain(`observe proxy was requested, but ${reason}`);
    const urls = proxy.requests.flatMap(({ url, authorization }) => (authorization?.includes(token) ? url : []));
    context.expect(new Set(urls)).toEqual(new Set([server.url]));
  });

  test('a server that only Codex exempts from the proxy stays unwrapped', async (context) => {
    const fixture = createNetworkFixture(context);
    const proxy = await startProxy(context);
    // Codex connects to this loopback name directly, which the relay does not know to be local.
    const url = (await startMockHttpServer(context)).url.replace('127.0.0.1', 'mcp.localhost');
    const config = { mcp_servers: { remote: { url, bearer_token_env_var: 'TOKEN' } } };
    const env = { TOKEN: token, HTTP_PROXY: proxy.url, NO_PROXY: 'localhost,127.0.0.1' };
    const { stderr } = await runSession(
      context,
      createCodexHarness({ config }),
      fixture,
      { run: [], env },
      async () => {},
    );
    context.expect(stderr).toContain('remote is not wrapped: NO_PROXY matches mcp.localhost only by');
    context.expect(proxy.requests).toEqual([]);
  });
});

describe.concurrent('with a private CA', () => {
  test.for(['CODEX_CA_CERTIFICATE', 'SSL_CERT_FILE', 'SSL_CERT_DIR', 'the system store'])(
    'in %s, an HTTPS server is relayed',
    async (source, context) => {
      const fixture = createNetworkFixture(context);
      const { url, caFile, caDirectory } = await startPrivateServer(context);
      const servers = { remote: { url, bearer_token_env_var: 'TOKEN' } };
      const options: SessionOptions = { run: [], servers };
      if (source === 'the system store') {
        const commandPrefix = [
          'unshare',
          '-rm',
          'sh',
          '-c',
          'mount --bind "$0" /etc/ssl/certs && exec "$@"',
          caDirectory,
        ];
        writeFiles(caDirectory, { 'ca-certificates.crt': readFileSync(caFile, 'utf8') });
        const isMountable = spawnSync('unshare', [...commandPrefix.slice(1), 'true']).status === 0;
        requireTool(context, 'a private mount over /etc/ssl/certs', isMountable ? 'available' : undefined);
        Object.assign(options, { commandPrefix, env: { TOKEN: token } });
      } else options.env = { TOKEN: token, [source]: source === 'SSL_CERT_DIR' ? caDirectory : caFile };
      const { stderr } = await runSession(
        context,
        createCodexHarness(),
        fixture,
        options,
        createServerCall(context, 'remote'),
      );
      context.expect(stderr).not.toContain('not wrapped');
    },
  );

  test('in CODEX_CA_CERTIFICATE, an HTTPS server works after `on` has wrapped it', async (context) => {
    const fixture = createNetworkFixture(context);
    const { url, caFile } = await startPrivateServer(context);
    const beforeLaunch = (env: Record<string, string>) =>
      runSpeculate(fixture, ['on', '--wrap', '--client', 'codex'], env);
    const options = { servers: { remote: { url } }, env: { CODEX_CA_CERTIFICATE: caFile }, beforeLaunch };
    await runSession(context, createCodexHarness(), fixture, options, createServerCall(context, 'remote'));
    const config: CodexConfig = parse(readFileSync(join(fixture.home, '.codex/config.toml'), 'utf8'));
    const env_vars = context.expect.arrayContaining([
      'CODEX_CA_CERTIFICATE',
      'SSL_CERT_FILE',
      'CURL_CA_BUNDLE',
      'REQUESTS_CA_BUNDLE',
    ]);
    context.expect(config.mcp_servers?.remote).toMatchObject({ command: '/bin/sh', env_vars });
  });

  test('a server that the relay cannot reach stays unwrapped, until the CA is set', async (context) => {
    const fixture = createNetworkFixture(context);
    const { url, caFile } = await startPrivateServer(context);
    const silentUrl = `${(await listenForTest(context, createTlsServer({ SNICallback() {} }))).replace('http://127.0.0.1', 'https://localhost')}/mcp`;
    const entry = { bearer_token_env_var: 'TOKEN', startup_timeout_sec: 1 };
    const harness = createCodexHarness({
      config: { mcp_servers: { remote: { ...entry, url }, silent: { ...entry, url: silentUrl } } },
    });
    const runAndGetStderr = async (env = {}) =>
      (await runSession(context, harness, fixture, { run: [], env: { TOKEN: token, ...env } }, async () => {})).stderr;
    const stderr = await runAndGetStderr();
    context.expect(stderr).toMatch(/remote is not wrapped: .* cannot be reached \(UNABLE_TO_VERIFY/);
    context.expect(stderr).toMatch(/silent is not wrapped: .* has not responded/);
    context.expect(await runAndGetStderr({ CODEX_CA_CERTIFICATE: caFile })).not.toContain('remote is not wrapped');
  });
});
