// Serves `prefetch_verify` to a Codex that `run` launched; the argument is the session path of the launch's host.
// Without an argument, this is the hidden server that echoes a thread's sandbox to `speculate app-server`.
import { once } from 'node:events';
import { connectToHost } from '../../../host/ipc/session-socket.ts';
import { type SingleTool, serveSingleTool } from '../../../mcp/single-tool-server.ts';
import { waitForShutdown } from '../../../platform/processes.ts';
import { createVerifyError, toMcpResult, type VerifyResponse, verifyTool } from '../../../verify/tool.ts';
import { oneTurnFlag } from '../hooks.ts';
import { sandboxToolName } from '../server-entries.ts';
import { parseThreadUpdate, sandboxCapability } from './hook-server.ts';
import type { VerifyMessage } from './verify-handler.ts';

const [sessionPath, flag] = process.argv.slice(2);
const noHostResponse = createVerifyError(
  'Speculate is no longer running in this session. Run the command with your shell tool.',
);

const sandboxEchoTool: SingleTool = {
  tool: { name: sandboxToolName, inputSchema: { type: 'object' } },
  call: async (_args, meta) => ({ content: [], structuredContent: parseThreadUpdate(meta) }),
};

const verifyHandler: SingleTool = {
  // The tool runs only what Codex's shell would run without approval, and in the same sandbox.
  tool: { ...verifyTool, annotations: { readOnlyHint: false, destructiveHint: false, openWorldHint: false } },
  async call(args, meta, signal) {
    const host = await connectToHost(sessionPath as string);
    if (!host) return toMcpResult(noHostResponse);
    const sendMessage = (message: VerifyMessage) => host.withWatchdog(host.rpc.handle(message)).catch(() => null);
    const id = crypto.randomUUID();
    const response = sendMessage({ ...parseThreadUpdate(meta), verify: id, args });
    const cancelCall = () => void sendMessage({ cancel: id });
    if (signal.aborted) cancelCall();
    else signal.addEventListener('abort', cancelCall);
    return toMcpResult(((await response.finally(host.close)) as VerifyResponse | null) ?? noHostResponse);
  },
};

const servedTool = { ...(sessionPath ? verifyHandler : sandboxEchoTool), experimental: sandboxCapability };
const cancelCalls = serveSingleTool(process.stdin, process.stdout, servedTool);
// At exit, Codex waits two seconds if any stdio server is still running.
const turnEnded = new Promise((resolve) => {
  if (flag !== oneTurnFlag) return;
  connectToHost(sessionPath as string)
    .then((host) => host?.rpc.handle({ until: 'turn-ended' } satisfies VerifyMessage).then(resolve))
    .catch(() => {});
});
await Promise.race([turnEnded, waitForShutdown(), once(process.stdin, 'end'), once(process.stdout, 'error')]);
await cancelCalls();
process.exit(0);
