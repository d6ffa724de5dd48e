// Clients that stop the clock at a response's last byte, and decode the response afterwards.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { Agent, type IncomingMessage, type OutgoingHttpHeaders, request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { getErrorCode } from '../../src/util/errors.ts';
import type { Scope } from '../../test/harness/files.ts';
import type { Fixture } from '../../test/harness/fixture.ts';
import { clientInfo, type ReceivedMessage } from '../../test/harness/mcp-client.ts';

/** Sends one message. For a request, resolves with the chunks of the response. */
type Exchange = (text: string, isRequest: boolean) => Promise<Buffer[]>;

export class Link {
  readonly child: ChildProcess | undefined;
  readonly #exchange: Exchange;
  #requestCount = 0;

  constructor(exchange: Exchange, child?: ChildProcess) {
    this.#exchange = exchange;
    this.child = child;
  }

  async request(method: string, params: object): Promise<{ ms: number; reply: ReceivedMessage }> {
    const text = JSON.stringify({ jsonrpc: '2.0', id: ++this.#requestCount, method, params });
    const start = performance.now();
    const chunks = await this.#exchange(text, true);
    const ms = performance.now() - start;
    const body = Buffer.concat(chunks).toString();
    return { ms, reply: JSON.parse(body.slice(body.indexOf('{'))) };
  }

  call(name: string, args: object) {
    return this.request('tools/call', { name, arguments: args });
  }

  async initialize(): Promise<void> {
    await this.request('initialize', { protocolVersion: '2025-11-25', capabilities: {}, clientInfo });
  }

  async list(): Promise<void> {
    await this.#exchange('{"jsonrpc":"2.0","method":"notifications/initialized"}', false);
    await this.request('tools/list', {});
  }
}

export function spawnProcess(scope: Scope, [program = '', ...args]: readonly string[], fixture: Fixture) {
  const child = spawn(program, args, { cwd: fixture.project, env: fixture.env, stdio: ['pipe', 'pipe', 'ignore'] });
  const exited = once(child, 'exit');
  scope.onTestFinished(async () => {
    child.kill();
    await exited;
  });
  return child;
}

export function createStdioLink(child: ReturnType<typeof spawnProcess>): Link {
  let chunks: Buffer[] = [];
  let onResponse = (_: Buffer[]) => {};
  child.stdout.on('data', (chunk: Buffer) => {
    chunks.push(chunk);
    if (chunk.at(-1) !== 0x0a) return;
    onResponse(chunks);
    chunks = [];
  });
  const exchange: Exchange = (text, isRequest) =>
    new Promise((resolve) => {
      child.stdin.write(`${text}\n`);
      if (isRequest) onResponse = resolve;
      else resolve([]);
    });
  return new Link(exchange, child);
}

/** Retries while the port is closed. */
export function createHttpLink(url: string, child?: ChildProcess): Link {
  const agent = new Agent({ keepAlive: true });
  const headers: OutgoingHttpHeaders = {
    accept: 'application/json, text/event-stream',
    'content-type': 'application/json',
  };
  const exchange: Exchange = async (text, isRequest) => {
    try {
      const sent = request(url, { method: 'POST', agent, headers }).end(text);
      const [response] = (await once(sent, 'response')) as [IncomingMessage];
      const session = response.headers['mcp-session-id'];
      if (session) Object.assign(headers, { 'mcp-session-id': session, 'mcp-protocol-version': '2025-11-25' });
      const chunks: Buffer[] = [];
      await once(
        response.on('data', (chunk) => chunks.push(chunk)),
        'end',
      );
      return chunks;
    } catch (error) {
      // A peer closes a connection that has been idle for a few seconds.
      if (!/^ECONN(REFUSED|RESET)$/.test(String(getErrorCode(error))) || child?.exitCode !== null) throw error;
      return sleep(2).then(() => exchange(text, isRequest));
    }
  };
  return new Link(exchange, child);
}
