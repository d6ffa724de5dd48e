// Proxies and private CAs. Only the test's proxy resolves `mcp.test`, and that proxy connects only to loopback.
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createServer as createTlsServer, type ServerOptions } from 'node:https';
import { connect } from 'node:net';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream';
import { describe, type TestContext, test } from 'vitest';
import { createTempDirectory } from '../harness/files.ts';
import { listenForTest } from '../harness/loopback.ts';
import { startWrap } from '../harness/mcp-client.ts';
import { createMockListener } from '../harness/mcp-server.ts';
import { requireProgram } from '../harness/requirements.ts';

async function startTlsServer(context: TestContext) {
  const [key, ca] = ['key.pem', 'ca.pem'].map((name) => join(createTempDirectory(context), name)) as [string, string];
  const opensslArguments = 'req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=mcp.test';
  const altNameArguments = ['-addext', 'subjectAltName=DNS:mcp.test,IP:127.0.0.1'];
  execFileSync(
    requireProgram(context, 'openssl'),
    [...opensslArguments.split(' '), ...altNameArguments, '-keyout', key, '-out', ca],
    {
      stdio: 'ignore',
    },
  );
  const tlsOptions = { key: readFileSync(key), cert: readFileSync(ca) };
  const server = createTlsServer(tlsOptions, createMockListener());
  const { port } = new URL(await listenForTest(context, server));
  return { ca, tlsOptions, port: Number(port), url: `https://127.0.0.1:${port}/mcp` };
}

/** Starts a proxy that tunnels CONNECT requests to `port`, and responds to plain requests itself. */
async function startProxy(context: TestContext, port = 0, tlsOptions?: ServerOptions) {
  const requests: string[] = [];
  const mockListener = createMockListener();
  const recordRequest = ({ method, url, headers }: Parameters<typeof mockListener>[0]) =>
    requests.push(`${method} ${url} ${headers['proxy-authorization']}`);
  const listener: typeof mockListener = (request, response) =>
    void (recordRequest(request) && mockListener(request, response));
  const server = tlsOptions ? createTlsServer(tlsOptions, listener) : createServer(listener);
  server.on('connect', (request, socket) => {
    recordRequest(request);
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    pipeline(socket, connect(port, '127.0.0.1'), socket, () => {});
  });
  const { host } = new URL(await listenForTest(context, server));
  return { requests, url: `${tlsOptions ? 'https' : 'http'}://ann:p%40ss@${host}` };
}

async function connectThroughWrap(context: TestContext, url: string, env: Record<string, string>) {
  const client = startWrap(context, ['--url', url, '--mode', 'off'], { env });
  await client.initialize('stateless');
  const { error } = await client.initialize('stateless');
  await client.close();
  return { errorMessage: error?.message, stderr: client.stderr };
}

const proxyAuthorization = `Basic ${btoa('ann:p@ss')}`;
const successOutcome = { errorMessage: undefined, stderr: '' };

describe.concurrent('wrap --url', () => {
  test('trusts a private CA only if a standard variable names its file', async (context) => {
    const { url, ca } = await startTlsServer(context);
    context
      .expect((await connectThroughWrap(context, url, {})).errorMessage)
      .toMatch(/self-signed.*NODE_EXTRA_CA_CERTS/);
    for (const name of ['NODE_EXTRA_CA_CERTS', 'SSL_CERT_FILE', 'CURL_CA_BUNDLE', 'REQUESTS_CA_BUNDLE']) {
      context.expect(await connectThroughWrap(context, url, { [name]: ca })).toEqual(successOutcome);
    }
  });

  test.skipIf(process.platform !== 'linux')('trusts a CA in the system store', async (context) => {
    const { url, ca } = await startTlsServer(context);
    // OpenSSL takes the location of the system store from this variable.
    context.expect(await connectThroughWrap(context, url, { SSL_CERT_DIR: dirname(ca) })).toEqual(successOutcome);
  });

  test('reads a CA file with a BOM and CRLF after a file without a certificate', async (context) => {
    const { url, ca } = await startTlsServer(context);
    writeFileSync(`${ca}.crlf`, `\ufeff${readFileSync(ca, 'utf8').replaceAll('\n', '\r\n')}`);
    writeFileSync(`${ca}.invalid`, 'text');
    const env = { CURL_CA_BUNDLE: `${ca}.invalid`, REQUESTS_CA_BUNDLE: `${ca}.crlf` };
    const stderr = context.expect.stringContaining('ca.pem.invalid: the file contains no PEM certificate');
    context.expect(await connectThroughWrap(context, url, env)).toEqual({ errorMessage: undefined, stderr });
  });

  test('continues with a warning if a CA file is missing', async (context) => {
    const { url, ca } = await startTlsServer(context);
    const outcome = await connectThroughWrap(context, url, {
      NODE_EXTRA_CA_CERTS: ca,
      REQUESTS_CA_BUNDLE: `${ca}.missing`,
    });
    context
      .expect(outcome)
      .toEqual({ errorMessage: undefined, stderr: context.expect.stringContaining('ca.pem.missing') });
  });

  test.for(['HTTPS_PROXY', 'all_proxy'])('reuses one authenticated tunnel through %s', async (name, context) => {
    const { port, ca } = await startTlsServer(context);
    const proxy = await startProxy(context, port);
    context
      .expect(await connectThroughWrap(context, 'https://mcp.test/mcp', { [name]: proxy.url, SSL_CERT_FILE: ca }))
      .toEqual(successOutcome);
    context.expect(proxy.requests).toEqual([`CONNECT mcp.test:443 ${proxyAuthorization}`]);
  });

  test('connects through an https:// proxy that has a private CA', async (context) => {
    const { port, ca, tlsOptions } = await startTlsServer(context);
    const proxy = await startProxy(context, port, tlsOptions);
    const env = { ALL_PROXY: proxy.url, CURL_CA_BUNDLE: ca };
    context.expect(await connectThroughWrap(context, 'https://mcp.test/mcp', env)).toEqual(successOutcome);
    context.expect(await connectThroughWrap(context, 'http://mcp.test/mcp', env)).toEqual(successOutcome);
    const postRequest = `POST http://mcp.test/mcp ${proxyAuthorization}`;
    context.expect(proxy.requests).toEqual([`CONNECT mcp.test:443 ${proxyAuthorization}`, postRequest, postRequest]);
  });

  test('reports the status of a rejected CONNECT without the proxy password', async (context) => {
    const server = createServer().on('connect', (_, socket) => socket.end('HTTP/1.1 407 Denied\r\n\r\n'));
    const HTTPS_PROXY = (await listenForTest(context, server)).replace('//', '//ann:hunter2@');
    const { errorMessage } = await connectThroughWrap(context, 'https://mcp.test/mcp', { HTTPS_PROXY });
    context.expect(errorMessage).toContain('407');
    context.expect(errorMessage).not.toContain('hunter2');
  });

  test('sends plain HTTP through http_proxy', async (context) => {
    const proxy = await startProxy(context);
    context
      .expect(await connectThroughWrap(context, 'http://mcp.test/mcp', { http_proxy: proxy.url }))
      .toEqual(successOutcome);
    context.expect(proxy.requests).toEqual(Array(2).fill(`POST http://mcp.test/mcp ${proxyAuthorization}`));
  });

  test('bypasses the proxy for loopback and for hosts in NO_PROXY', async (context) => {
    const proxy = await startProxy(context);
    const url = await listenForTest(context, createServer(createMockListener()));
    context.expect(await connectThroughWrap(context, url, { HTTP_PROXY: proxy.url })).toEqual(successOutcome);
    // The same listener, at an address that is not recognized as loopback.
    const mappedUrl = url.replace('127.0.0.1', '[::ffff:7f00:1]');
    await connectThroughWrap(context, mappedUrl, { HTTP_PROXY: proxy.url, NO_PROXY: 'other.test,[::ffff:7f00:1]' });
    context.expect(proxy.requests).toEqual([]);
    await connectThroughWrap(context, mappedUrl, { HTTP_PROXY: proxy.url, NO_PROXY: 'other.test' });
    context.expect(proxy.requests).toHaveLength(2);
  });

  test('rejects a SOCKS proxy without printing its credentials', async (context) => {
    const proxy = await startProxy(context);
    const { errorMessage } = await connectThroughWrap(context, 'https://mcp.test/mcp', {
      ALL_PROXY: proxy.url.replace('http', 'socks5'),
    });
    context.expect(errorMessage).toContain('must be an http:// or https:// URL');
    context.expect(errorMessage).not.toContain('ann');
  });
});
