// The client for the suite's client scenarios: `node <bundle> <command...> <url>`. An official SDK client on stdio, so
// that all HTTP traffic comes from the command under test.
import { Client } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';

const [command = '', ...args] = process.argv.slice(2);
const { MCP_CONFORMANCE_SCENARIO: scenario, MCP_CONFORMANCE_CONTEXT: context = '{}' } = process.env;
const isStateless = process.env.MCP_CONFORMANCE_PROTOCOL_VERSION === '2026-07-28';

const client = new Client(
  { name: 'conformance-client', version: '1.0.0' },
  {
    capabilities: { elicitation: { form: { applyDefaults: true } }, sampling: {}, roots: {} },
    versionNegotiation: { mode: isStateless ? 'auto' : 'legacy' },
  },
);
const content: Record<string, boolean> = isStateless ? { confirmed: true } : {};
client.setRequestHandler('elicitation/create', () => ({ action: 'accept', content }));
await client.connect(new StdioClientTransport({ command, args, env: process.env as Record<string, string> }));

try {
  const { tools } = scenario === 'initialize' ? { tools: [] } : await client.listTools();
  const argumentsByTool: Record<string, Record<string, unknown>> = {
    add_numbers: { a: 1, b: 2 },
    json_schema_echo: { schema: tools[0]?.inputSchema },
    valid_tool: { region: 'north' },
  };
  const defaultCalls = tools.map(({ name }) => ({ name, arguments: argumentsByTool[name] ?? {} }));
  for (const call of JSON.parse(context).toolCalls ?? defaultCalls) await client.callTool(call).catch(console.error);
  if (scenario === 'http-standard-headers') {
    for (const { uri } of (await client.listResources()).resources) await client.readResource({ uri });
    for (const { name } of (await client.listPrompts()).prompts) await client.getPrompt({ name });
  }
} finally {
  await client.close();
}
