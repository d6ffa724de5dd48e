// Forwards one hook to the host at `sessionPath`, and starts that host if none exists and `clientPid` is given.
// Prints only the host's response, and always exits with 0, because the client shows a hook's failure to the user.
import { writeSync } from 'node:fs';
import { basename } from 'node:path';
import { json } from 'node:stream/consumers';
import { parseArgs } from 'node:util';
import { applyOverrides, type OverrideFlags, overrideOptions } from '../../../config/overrides.ts';
import { connectToHost } from '../../../host/ipc/session-socket.ts';
import type { FallbackOptions } from './hook-client.ts';
import type { HookCall } from './hooks.ts';

const { values, positionals } = parseArgs({ options: overrideOptions, strict: false });
const [sessionPath = '', clientPid] = positionals;

async function startHost(flags: OverrideFlags) {
  const [{ isDisabled, loadSettings }, { spawnHost }] = await Promise.all([
    import('../../../config/config.ts'),
    import('../../../integration/launch/host-process.ts'),
  ]);
  if (isDisabled()) return undefined;
  await spawnHost<[FallbackOptions]>('claude-host').start({
    session: basename(sessionPath),
    clientPid: Number(clientPid),
    cwd: process.env.CLAUDE_PROJECT_DIR ?? process.cwd(),
    // The client's arguments are unavailable here. A tool that they deny never runs, and a dialog fires a hook.
    launch: { interactive: true, sources: ['user', 'project', 'local'], options: {} },
    settings: applyOverrides(await loadSettings(), flags),
    observes: flags.observe !== 'off',
  });
  return connectToHost(sessionPath);
}

try {
  const [hookCall, existingConnection] = await Promise.all([json(process.stdin), connectToHost(sessionPath)]);
  const connection = existingConnection ?? (clientPid ? await startHost(values as OverrideFlags) : undefined);
  const { tool_response: _, ...hookInput } = hookCall as HookCall & { tool_response?: unknown };
  const response = await connection?.withWatchdog(connection.rpc.handle(hookInput));
  if (response) writeSync(1, JSON.stringify(response));
} finally {
  process.exit(0);
}
