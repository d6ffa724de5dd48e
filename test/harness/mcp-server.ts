import { readFileSync } from 'node:fs';
import { createServer, type IncomingHttpHeaders } from 'node:http';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import { getPackagePath } from '../../src/platform/package-files.ts';
import { createTempDirectory, type Scope } from './files.ts';
import { listenForTest } from './loopback.ts';
import type { LoggedCall, MockOptions } from './mcp-mock.ts';
import { createMockListener } from './mcp-mock-http.ts';

export { createMockListener, type LoggedCall, type MockOptions };

interface CallLog {
  /** Returns every tool call received, including prefetches, in order of arrival. */
  listCalls(): LoggedCall[];
}

export interface MockServer extends CallLog {
  command: [program: string, ...args: string[]];
}

export interface MockHttpServer extends CallLog {
  url: string;
  /** The method and headers of every HTTP request received. */
  requests: { method?: string; headers: IncomingHttpHeaders }[];
  /** Deletes every session, as a restart would. */
  expireSessions(): void;
}

/**
 * A stdio server with `list_items` (new ids on every call), `get_item {id}`, the write `update_item {id, title}` and
 * `get_blob {bytes, fill?}`. The command is plain `node`, and needs no environment or working directory.
 */
export function createMockServer(scope: Scope, options: MockOptions = {}): MockServer {
  const { log, listCalls: calls } = createCallLog(scope);
  const program = bundleSource(scope, 'test/harness/mcp-mock-stdio.ts');
  return { command: [process.execPath, program, JSON.stringify(options), log], listCalls: calls };
}

/** The same server over Streamable HTTP, on loopback in this process. */
export async function startMockHttpServer(scope: Scope, options: MockOptions = {}): Promise<MockHttpServer> {
  const { log, listCalls: calls } = createCallLog(scope);
  const sessions = new Set<string>();
  const requests: MockHttpServer['requests'] = [];
  const listener = createMockListener(options, log, sessions);
  const server = createServer((request, response) => {
    requests.push({ method: request.method, headers: request.headers });
    listener(request, response);
  });
  const url = `${await listenForTest(scope, server)}/mcp`;
  return { url, listCalls: calls, requests, expireSessions: () => sessions.clear() };
}

/** Bundles a TypeScript file of this repository into a program that plain `node` runs. */
export function bundleSource(scope: Scope, source: string): string {
  const outfile = join(createTempDirectory(scope), 'server.mjs');
  // Bundled CommonJS packages need `require` for Node's own modules.
  const banner = { js: "const require = process.getBuiltinModule('module').createRequire(import.meta.url);" };
  buildSync({ entryPoints: [getPackagePath(source)], outfile, banner, bundle: true, format: 'esm', platform: 'node' });
  return outfile;
}

function createCallLog(scope: Scope): CallLog & { log: string } {
  const log = join(createTempDirectory(scope, { 'calls.jsonl': '' }), 'calls.jsonl');
  const readLogLines = () => readFileSync(log, 'utf8').split('\n').slice(0, -1);
  return { log, listCalls: () => readLogLines().map((line) => JSON.parse(line)) };
}
