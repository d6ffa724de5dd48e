import { once } from 'node:events';
import { realpathSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { getPackagePath } from '../../src/platform/package-files.ts';
import { quoteWords } from '../../src/util/text.ts';
import { createTempDirectory, type Scope } from '../../test/harness/files.ts';
import type { Fixture } from '../../test/harness/fixture.ts';
import { listenForTest } from '../../test/harness/loopback.ts';
import { createWrapCommand, startListener } from '../../test/harness/mcp-client.ts';
import { bundleSource, type MockOptions } from '../../test/harness/mcp-server.ts';
import { createHttpLink, createStdioLink, type Link, spawnProcess } from './links.ts';

export type Start = (scope: Scope) => Promise<Link>;
/** The arms that reach one server. Every key except `direct` and `wrap` is a peer. */
export type Route = { direct: Start; wrap: Start } & Record<string, Start>;

const node = process.execPath;
/** Throws if the peer is not installed, because its link would otherwise wait forever. */
const resolvePeerPath = (path: string) => realpathSync(getPackagePath(`bench/peers/node_modules/${path}`));
/** Supergateway has no option to stay off the network. */
const loopbackOnly = `const { prototype } = require('node:net').Server, { listen } = prototype;
prototype.listen = function (port, done) { return listen.call(this, port, '127.0.0.1', done); };`;

export function createStdioMockCommand(scope: Scope, options: MockOptions = {}): string[] {
  return [node, bundleSource(scope, 'test/harness/mcp-mock-stdio.ts'), JSON.stringify(options)];
}

/** Each route is named "<client transport> to <server transport>". */
export async function createRoutes(outerScope: Scope, fixture: Fixture): Promise<Record<string, Route>> {
  const [mcpRemote, supergateway, mcpProxy] = [
    resolvePeerPath('mcp-remote/dist/proxy.js'),
    resolvePeerPath('supergateway/dist/index.js'),
    resolvePeerPath('mcp-proxy/dist/bin/mcp-proxy.mjs'),
  ];
  const server = createStdioMockCommand(outerScope);
  const preload = join(createTempDirectory(outerScope, { 'loopback.cjs': loopbackOnly }), 'loopback.cjs');
  const wrap = (...args: string[]) => createWrapCommand(outerScope, args, { fixture }).command;
  const createStdioStart =
    (...command: string[]): Start =>
    async (scope) =>
      createStdioLink(spawnProcess(scope, command, fixture));
  const createPortStart =
    (command: (port: string) => string[]): Start =>
    async (scope) => {
      const placeholder = createServer();
      const url = new URL('/mcp', await listenForTest(scope, placeholder));
      await once(placeholder.close(), 'close');
      return createHttpLink(url.href, spawnProcess(scope, command(url.port), fixture));
    };
  async function createHttpRoute(options: MockOptions): Promise<Route> {
    const program = [node, bundleSource(outerScope, 'bench/wrap/http-server.ts'), JSON.stringify(options)];
    const { url } = await startListener(outerScope, program, fixture);
    return {
      direct: async () => createHttpLink(url),
      wrap: createStdioStart(...wrap('--url', url)),
      'mcp-remote': createStdioStart(node, mcpRemote, url, '--transport', 'http-only', '--silent'),
      supergateway: createStdioStart(node, supergateway, '--streamableHttp', url, '--logLevel', 'none'),
    };
  }
  const gateway = ['--outputTransport', 'streamableHttp', '--stateful', '--logLevel', 'none'];
  return {
    'stdio to HTTP': await createHttpRoute({}),
    'stdio to HTTP with event streams': await createHttpRoute({ sse: true }),
    'HTTP to stdio': {
      direct: createStdioStart(...server),
      async wrap(scope) {
        const { url, child } = await startListener(scope, wrap('--listen', '--', ...server), fixture);
        return createHttpLink(url, child);
      },
      'mcp-proxy': createPortStart((port) => [node, mcpProxy, '--host', '127.0.0.1', '--port', port, '--', ...server]),
      supergateway: createPortStart((port) => [
        node,
        '-r',
        preload,
        supergateway,
        '--port',
        port,
        '--stdio',
        quoteWords(server),
        ...gateway,
      ]),
    },
    'stdio to stdio': { direct: createStdioStart(...server), wrap: createStdioStart(...wrap('--', ...server)) },
  };
}
