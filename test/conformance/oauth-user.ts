// The user's steps in an OAuth scenario: configure the pre-registered OAuth client, and run the MCP client through `wrap`.
import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';

const [client = '', speculate = '', BROWSER, config = '', url = ''] = process.argv.slice(2);
const scenarioContext = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? '{}');
const oauth = {
  clientId: scenarioContext.client_id,
  clientSecret: scenarioContext.client_secret,
  clientMetadataUrl: 'https://conformance-test.local/client-metadata.json',
};
writeFileSync(config, JSON.stringify({ servers: { scenario: { url, oauth } } }));
const runNode = (...args: string[]) =>
  spawnSync(process.execPath, args, { env: { ...process.env, BROWSER }, stdio: 'inherit' }).status;

// A server that publishes no metadata requires an explicit `speculate auth`.
if (process.env.MCP_CONFORMANCE_SCENARIO?.endsWith('endpoint-fallback')) runNode(speculate, 'auth', '--config', config);
process.exitCode = runNode(client, process.execPath, speculate, 'wrap', '--config', config, '--url', url) ?? 1;
