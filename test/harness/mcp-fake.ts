import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import type { Scope } from './files.ts';
import { type ReceivedMessage, type StdioClient, StdioPeer, startWrap, type WrapOptions } from './mcp-client.ts';

const pipeScript = `const socket = net.connect(process.argv[1], '127.0.0.1').setNoDelay().on('close', () => process.stdout.write('', () => process.exit()));
process.stdin.pipe(socket).pipe(process.stdout);`;

export interface FakeServer {
  command: string[];
  /** Resolves after the command has started. Ending the peer's output terminates the server. */
  server: Promise<StdioPeer>;
}

/** Starts a stdio server whose output the test writes. */
export async function startFakeServer(scope: Scope): Promise<FakeServer> {
  const listener = createServer({ noDelay: true });
  await once(listener.listen(0, '127.0.0.1'), 'listening');
  scope.onTestFinished(() => void listener.close());
  return {
    command: [process.execPath, '-e', pipeScript, String((listener.address() as AddressInfo).port)],
    server: once(listener, 'connection').then(
      ([socket]: Socket[]) => new StdioPeer(socket as Socket, socket as Socket),
    ),
  };
}

export interface FakeSession {
  client: StdioClient;
  server: StdioPeer;
}

/** Starts `speculate wrap` with the test as both client and server. */
export async function wrapFakeServer(scope: Scope, options?: WrapOptions): Promise<FakeSession> {
  const { command, server } = await startFakeServer(scope);
  const client = startWrap(scope, ['--', ...command], options);
  return { client, server: await server };
}

/** Responds to the server's next request with `result`, and returns that request. */
export async function respondToNext(server: StdioPeer, result: object = {}): Promise<ReceivedMessage> {
  const request = await server.receive(({ id }) => id !== undefined);
  server.send({ id: request.id, result });
  return request;
}

/** Performs a ping round trip, after which each side has received all earlier messages. */
export async function flushMessages({ client, server }: FakeSession): Promise<void> {
  const pingResponse = client.request('ping');
  server.send({ id: (await server.receive(({ method }) => method === 'ping')).id, result: {} });
  await pingResponse;
}
