import { once } from 'node:events';
import { isDisabled, loadSettings } from '../../config/config.ts';
import { serveSingleTool } from '../../mcp/single-tool-server.ts';
import { waitForShutdown } from '../../platform/processes.ts';
import { toMcpResult, verifyTool } from '../../verify/tool.ts';
import { listBubblewrapPaths, requireDirectory } from '../flags.ts';

export async function runServe(project: string, flags: { config?: string }): Promise<never> {
  const directory = requireDirectory(project);
  const settings = await loadSettings(flags.config);
  const checks = { ...settings.checks, enabled: settings.checks.enabled && !isDisabled() };
  // The client's handshake does not wait for the host.
  const pendingHost = import('../../verify/standalone.ts').then(async ({ openStandaloneVerifier }) =>
    openStandaloneVerifier(directory, { ...settings, checks }, await listBubblewrapPaths()),
  );
  const cancelCalls = serveSingleTool(process.stdin, process.stdout, {
    tool: { ...verifyTool, annotations: { readOnlyHint: false } },
    call: async (args, _meta, signal) => toMcpResult(await (await pendingHost).call(args, signal)),
  });
  const shutdown = Promise.race([waitForShutdown(), once(process.stdin, 'end'), once(process.stdout, 'error')]);
  const [host] = await Promise.all([pendingHost, shutdown]);
  await cancelCalls();
  await host.close();
  process.exit(0);
}
