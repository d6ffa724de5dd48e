// A minimal MCP client on stdio that exposes the raw lines, which the SDKs would decode and re-encode.
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable, Writable } from 'node:stream';
import type { Config } from '../../src/config/schema.ts';
import type { JsonObject } from '../../src/engine/operation.ts';
import { getProgramPath } from '../../src/platform/package-files.ts';
import { type Scope, writeFiles } from './files.ts';
import { createFixture, type Fixture } from './fixture.ts';

export type ProtocolKind = 'session' | 'stateless';

export interface ReceivedMessage {
  /** The raw line, without the line break. */
  line: string;
  id?: string | number;
  method?: string;
  // biome-ignore lint/suspicious/noExplicitAny: tests access arbitrary fields of a message
  [field: string]: any;
}

export const clientInfo = { name: 'test', version: '1.0.0' };

export function createStatelessMeta(capabilities: JsonObject = {}): JsonObject {
  return {
    'io.modelcontextprotocol/protocolVersion': '2026-07-28',
    'io.modelcontextprotocol/clientCapabilities': capabilities,
  };
}

/** Either end of a stdio connection. */
export class StdioPeer {
  /** Messages that `receive` has not returned yet. */
  readonly unread: ReceivedMessage[] = [];
  readonly output: Writable;
  readonly #lineEvents = new EventEmitter().setMaxListeners(0);
  #hasEnded = false;
  #sentCount = 0;
  #meta: JsonObject | undefined;

  constructor(input: Readable, output: Writable) {
    this.output = output.on('error', () => {});
    createInterface({ input })
      .on('line', (line) => this.#lineEvents.emit('line', this.unread.push({ ...JSON.parse(line), line })))
      .on('error', () => {})
      .on('close', () => {
        this.#hasEnded = true;
        this.#lineEvents.emit('line');
      });
  }

  /** A string is sent unchanged. */
  send(message: object | string): void {
    this.output.write(`${typeof message === 'string' ? message : JSON.stringify({ jsonrpc: '2.0', ...message })}\n`);
  }

  /** Waits for the first unread message that matches, and removes it from `unread`. */
  async receive(isMatch: (message: ReceivedMessage) => boolean = () => true): Promise<ReceivedMessage> {
    for (;;) {
      const index = this.unread.findIndex(isMatch);
      if (index >= 0) return this.unread.splice(index, 1)[0] as ReceivedMessage;
      if (this.#hasEnded) throw new Error('The connection ended before the awaited message');
      await once(this.#lineEvents, 'line');
    }
  }

  request(method: string, params: JsonObject = {}): Promise<ReceivedMessage> {
    const id = ++this.#sentCount;
    this.send({ id, method, params: { ...(this.#meta && { _meta: this.#meta }), ...params } });
    return this.receive((message) => message.id === id && !message.method);
  }

  /** Performs the handshake of `protocol`, without listing the tools. */
  async initialize(protocol: ProtocolKind = 'session', capabilities: JsonObject = {}): Promise<ReceivedMessage> {
    if (protocol === 'stateless') {
      this.#meta = createStatelessMeta(capabilities);
      return this.request('server/discover');
    }
    const response = await this.request('initialize', { protocolVersion: '2025-11-25', capabilities, clientInfo });
    this.send({ method: 'notifications/initialized' });
    return response;
  }

  async listToolNames(): Promise<string[]> {
    return (await this.request('tools/list')).result.tools.map(({ name }: { name: string }) => name);
  }

  callTool(name: string, args: JsonObject = {}): Promise<ReceivedMessage> {
    return this.request('tools/call', { name, arguments: args });
  }

  /** Calls a tool, and parses the text of its result as JSON. */
  async callToolForJson(name: string, args: JsonObject = {}): Promise<ReceivedMessage> {
    const { result, line } = await this.callTool(name, args);
    if (!result) throw new Error(`${name} failed: ${line}`);
    return JSON.parse(result.content[0].text);
  }
}

/** A child process, and the client on its stdin and stdout. */
export class StdioClient extends StdioPeer {
  readonly child: ChildProcessWithoutNullStreams;
  /** Resolves with the exit code after the output streams close. */
  readonly exited: Promise<number | null>;
  stderr = '';

  constructor(scope: Scope, command: readonly string[], fixture: Pick<Fixture, 'project' | 'env'>) {
    const child = spawn(command[0] as string, command.slice(1), { cwd: fixture.project, env: fixture.env });
    super(child.stdout, child.stdin);
    this.child = child;
    child.stderr.on('data', (chunk) => {
      this.stderr += chunk;
    });
    this.exited = once(child, 'close').then(([code]) => code);
    const exitEvent = once(child, 'exit');
    scope.onTestFinished(async () => {
      child.kill();
      await exitEvent;
    });
  }

  close(): Promise<number | null> {
    this.child.stdin.end();
    return this.exited;
  }
}

export interface WrapOptions {
  config?: Config;
  /** Added to the fixture's environment. */
  env?: Record<string, string>;
  /** Defaults to a new fixture. */
  fixture?: Fixture;
}

/** Returns the command line of `speculate wrap <args>`, and the fixture in which to run the command. */
export function createWrapCommand(scope: Scope, args: readonly string[], options: WrapOptions = {}) {
  const { config, env, fixture = createFixture(scope) } = options;
  if (config) writeFiles(fixture.root, { 'config.jsonc': JSON.stringify(config) });
  const flags = config ? ['--config', join(fixture.root, 'config.jsonc')] : [];
  const command = [process.execPath, getProgramPath('speculate'), 'wrap', ...flags, ...args] as [string, ...string[]];
  return { command, fixture: { ...fixture, env: { ...fixture.env, ...env } } };
}

export function startWrap(scope: Scope, args: readonly string[], options?: WrapOptions): StdioClient {
  const { command, fixture } = createWrapCommand(scope, args, options);
  return new StdioClient(scope, command, fixture);
}

/** Starts `speculate wrap --listen <args>`, and returns its URL. */
export async function startHttpWrap(scope: Scope, args: readonly string[], options?: WrapOptions): Promise<string> {
  const { command, fixture } = createWrapCommand(scope, ['--listen', ...args], options);
  return (await startListener(scope, command, fixture)).url;
}

/** Starts a program that prints its URL as the first line. */
export async function startListener(
  scope: Scope,
  command: readonly string[],
  fixture: Pick<Fixture, 'project' | 'env'>,
) {
  const child = spawn(command[0] as string, command.slice(1), {
    cwd: fixture.project,
    env: fixture.env,
    stdio: 'pipe',
  });
  let stderr = '';
  child.stderr.on('data', (chunk) => {
    stderr += chunk;
  });
  const exitEvent = once(child, 'exit');
  scope.onTestFinished(async () => {
    child.kill();
    await exitEvent;
  });
  for await (const url of createInterface({ input: child.stdout })) return { url, child };
  throw new Error(`${command.join(' ')} printed no URL: ${stderr}`);
}
