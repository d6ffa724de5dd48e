// Bundled into one self-contained file, and copied beside the launcher. If the package is uninstalled without `off`,
// this program still relays each wrapped HTTP server and responds to hook calls. Nothing is predicted.
import { once } from 'node:events';
import { defaultSettings } from '../engine/settings.ts';
import { createStoredCredentials } from '../mcp/oauth/stored-credentials.ts';
import { loadConnector } from '../mcp/transport/connector.ts';
import { serveStdio } from '../mcp/transport/stdio-downstream.ts';
import { decodeRemoteEnvironment } from '../mcp/transport/target.ts';
import { waitForShutdown } from '../platform/processes.ts';
import { serveHooks } from './codex/session/hook-server.ts';

if (process.argv[2] === 'hooks') {
  serveHooks(process.stdin, process.stdout, async () => null);
  await once(process.stdin, 'end');
} else {
  const target = decodeRemoteEnvironment(process.env);
  const credentials = createStoredCredentials(defaultSettings, target.url);
  const downstream = serveStdio(await loadConnector({ ...target, credentials }));
  const exitCode = await Promise.race([downstream.done, waitForShutdown()]);
  await downstream.close();
  await credentials.waitForRefresh();
  process.exit(exitCode);
}
