import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { connect } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, type TestContext, test, vi } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { defaultSettings } from '../../../src/engine/settings.ts';
import { openSession } from '../../../src/host/ipc/election.ts';
import { getSessionPath } from '../../../src/host/ipc/session-address.ts';
import type { LaunchPlan } from '../../../src/integration/launch/launch.ts';
import { addModelRelay, RelayProcess } from '../../../src/integration/model-relay/relay-process.ts';
import { createTempDirectory } from '../../harness/files.ts';
import { listenForTest } from '../../harness/loopback.ts';
import { requireProgram } from '../../harness/requirements.ts';
import { createToolUseEvents, eventStreamHeaders, formatSse, messagesRequest, sendPost } from './harness.ts';

const responseBody = formatSse(...createToolUseEvents('t1', 'Bash', '{"command": "npm test"}'), {
  type: 'message_stop',
});
const serveModel: RequestListener = (_, response) => response.writeHead(200, eventStreamHeaders).end(responseBody);
const requestModel = async (url = '', headers = {}) =>
  text(await sendPost(`${url}/v1/messages`, messagesRequest, { headers, agent: false }));

async function planWithRelay(context: TestContext, upstream: string, env: NodeJS.ProcessEnv = {}) {
  const basePlan: LaunchPlan = {
    args: [],
    observe: 'hooks',
    interactive: false,
    notes: [],
    finish: async () => undefined,
  };
  const route = { upstream, env, redirect: (url: string, env: Record<string, string>) => ({ args: [url], env }) };
  const plan = await addModelRelay(
    basePlan,
    join(createTempDirectory(context), 'no-host'),
    'claude-observer',
    async () => route,
  );
  context.onTestFinished(async () => void (await plan.finish()));
  return plan;
}

/** Serves `https://model.test`, a name that only the returned proxy resolves. */
async function startProxiedModel(context: TestContext) {
  const dir = createTempDirectory(context);
  const [key, cert] = [join(dir, 'key.pem'), join(dir, 'cert.pem')];
  const options =
    '-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t -addext subjectAltName=DNS:model.test';
  const args = ['req', '-x509', ...options.split(' '), '-keyout', key, '-out', cert];
  execFileSync(requireProgram(context, 'openssl'), args, { stdio: 'ignore' });
  const server = createTlsServer({ key: readFileSync(key), cert: readFileSync(cert) }, serveModel);
  new WebSocketServer({ server }).on('connection', (socket) => socket.send('hello', () => socket.close()));
  const { port } = new URL(await listenForTest(context, server));
  const proxy = createServer().on('connect', ({ url, headers }, clientSocket) => {
    clientSocket.on('error', () => {});
    if (url !== 'model.test:443' || !headers['proxy-authorization']) return clientSocket.end('HTTP/1.1 403 No\r\n\r\n');
    const upstreamSocket = connect(Number(port), '127.0.0.1').on('error', () => {});
    clientSocket.write('HTTP/1.1 200 OK\r\n\r\n');
    return clientSocket.pipe(upstreamSocket).pipe(clientSocket);
  });
  const anonymous = await listenForTest(context, proxy);
  return { cert, anonymous, proxy: anonymous.replace('//', '//me:secret@') };
}

async function startHostedRelay(context: TestContext) {
  const state = { ...defaultSettings.state, path: createTempDirectory(context) };
  const settings = { ...defaultSettings, state, checks: { ...defaultSettings.checks, enabled: false } };
  const client = { checkPermission: async () => ({ status: 'allowed' }) as const, matchesShellCall: () => false };
  const options = {
    session: 's',
    name: 'test',
    cwd: createTempDirectory(context),
    settings,
    createClient: () => client,
  };
  const sessionHandle = await openSession(options);
  context.onTestFinished(sessionHandle.close);
  const record = vi.spyOn((sessionHandle.hosting ?? expect.fail()).host.log, 'record');
  const upstream = await listenForTest(context, createServer(serveModel));
  const relay = new RelayProcess(
    { upstream, sessionPath: getSessionPath(settings, 's'), observerProgram: 'claude-observer' },
    {},
  );
  context.onTestFinished(() => relay.close());
  const url = await relay.start();
  const listEntries = () => record.mock.calls.map(([entry]) => entry);
  expect(await requestModel(url)).toBe(responseBody);
  await expect.poll(listEntries).toMatchObject([{ type: 'prompt' }]);
  return { url, relay, listEntries, sessionHandle };
}

test("the user's proxy and CA are used, for WebSockets too, and the client connects to the relay directly", async (context) => {
  const { proxy, cert } = await startProxiedModel(context);
  const plan = await planWithRelay(context, 'https://model.test', {
    HTTPS_PROXY: proxy,
    SSL_CERT_FILE: cert,
    NO_PROXY: 'a.b',
  });
  expect(plan).toMatchObject({ observe: 'proxy', env: { NO_PROXY: 'a.b,127.0.0.1', no_proxy: 'a.b,127.0.0.1' } });
  expect(await requestModel(plan.args[0])).toBe(responseBody);
  expect(String((await once(new WebSocket(`${plan.args[0]}/responses`), 'message'))[0])).toBe('hello');
});

test('an unverifiable route keeps the hooks plan, with a note that contains no secret', async (context) => {
  const { proxy, anonymous, cert } = await startProxiedModel(context);
  const silentUrl = await listenForTest(context, createServer());
  const cases = [
    ['https://model.test', { HTTPS_PROXY: proxy }, /model\.test cannot be reached \(\w*SELF_SIGNED/],
    ['https://model.test', { HTTPS_PROXY: anonymous, SSL_CERT_FILE: cert }, /a proxy returned 403/],
    [`${silentUrl}/secret`, {}, /timed out/],
    [`${silentUrl}/?key=secret`, {}, /credentials or a query/],
    ['secret', {}, /not an HTTP URL/],
  ] as const;
  const plans = await Promise.all(cases.map(([upstream, env]) => planWithRelay(context, upstream, env)));
  expect(plans).toMatchObject(
    cases.map(([, , expectedNote]) => ({ observe: 'hooks', notes: [expect.stringMatching(expectedNote)] })),
  );
  expect(JSON.stringify(plans)).not.toContain('secret');
});

test('undecodable traffic resets the host, and is still forwarded', async (context) => {
  const { url, relay, listEntries } = await startHostedRelay(context);
  expect(await requestModel(url, { 'content-encoding': 'lzma' })).toBe(responseBody);
  await expect.poll(() => listEntries()[1]).toMatchObject({ type: 'reset', reason: 'observation-lost' });
  await expect.poll(() => relay.observationLossReason).toMatch(/unknown encoding/);
  expect(await requestModel(url)).toBe(responseBody);
});

test('a killed relay resets the host, and is restarted at the same URL', async (context) => {
  const { url, relay, listEntries } = await startHostedRelay(context);
  process.kill(relay.pid as number, 'SIGKILL');
  await expect.poll(() => listEntries()[1]).toMatchObject({ type: 'reset', reason: 'observation-lost' });
  await expect.poll(() => requestModel(url)).toBe(responseBody);
});

test('the relay keeps forwarding after the host has stopped', async (context) => {
  const { url, relay, sessionHandle } = await startHostedRelay(context);
  await sessionHandle.close();
  expect([await requestModel(url), await requestModel(url), relay.observationLossReason]).toEqual([
    responseBody,
    responseBody,
    undefined,
  ]);
});
