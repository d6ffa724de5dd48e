import { withTimeout } from '../../util/async.ts';
import { getBackpressure, readMessages, writeMessage } from '../jsonrpc/framing.ts';
import type { Message } from '../jsonrpc/message.ts';
import { type Interceptor, McpRelay, type ProxyHandle } from '../relay.ts';
import type { UpstreamFactory } from './upstream.ts';

/** The time allowed for open requests after the client closes stdin, as in `cat requests | speculate wrap`. */
const drainTimeoutMs = 5000;

/** Serves the client on this process's stdin and stdout. */
export function serveStdio(connect: UpstreamFactory, interceptor?: Interceptor): ProxyHandle {
  const { stdin, stdout } = process;
  const sendToClient = (message: Message) => writeMessage(stdout, message);
  const { promise: done, resolve: resolveDone } = Promise.withResolvers<number>();
  const relay = new McpRelay(
    connect,
    {
      onMessage: sendToClient,
      getBackpressure: () => getBackpressure(stdout),
      onEnded({ reason, exitCode }) {
        if (exitCode !== 0) console.error(`speculate: ${reason}`);
        resolveDone(exitCode);
      },
    },
    interceptor,
  );
  readMessages(stdin, { onMessage: (message) => relay.handleClientMessage(message), sendResponse: sendToClient });
  stdin.on('end', async () => {
    await withTimeout(drainTimeoutMs, relay.waitUntilIdle());
    await relay.close();
    resolveDone(0);
  });
  stdin.on('error', () => resolveDone(0));
  stdout.on('error', () => resolveDone(0));
  return {
    done,
    async close() {
      await relay.close();
      await withTimeout(drainTimeoutMs, new Promise((resolve) => stdout.write('', resolve)));
    },
  };
}
