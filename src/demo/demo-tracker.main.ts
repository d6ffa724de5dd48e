// A slow issue tracker, as an MCP server on stdio. The argument is the latency of a tool call in milliseconds.
import { decodeLine, readLines } from '../platform/lines.ts';

function createTool(name: string, parameter: string) {
  const inputSchema = { type: 'object', properties: { [parameter]: { type: 'string' } }, required: [parameter] };
  return { name, inputSchema, annotations: { readOnlyHint: true } };
}
/** Each label has different issues, so the agent never repeats a request. */
function computeToolResult(tool: string, { label = '', id = '' }: Record<string, string>): object {
  if (tool === 'get_issue') return { id, state: 'open', body: 'The total of the cart is wrong.' };
  const firstId = [...label].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 900, 0) + 100;
  return { issues: [0, 7, 19].map((offset) => ({ id: `SHOP-${firstId + offset}`, title: `Wrong total in ${label}` })) };
}
for await (const line of readLines(process.stdin)) {
  const { id, method, params } = JSON.parse(decodeLine(line));
  const sendResponse = (body: object) => console.log(JSON.stringify({ jsonrpc: '2.0', id, ...body }));
  if (method === 'initialize') {
    const serverInfo = { name: 'tracker', version: '1.0.0' };
    sendResponse({ result: { protocolVersion: '2025-06-18', capabilities: { tools: {} }, serverInfo } });
  } else if (method === 'tools/list') {
    sendResponse({ result: { tools: [createTool('list_issues', 'label'), createTool('get_issue', 'id')] } });
  } else if (method === 'tools/call') {
    const text = JSON.stringify(computeToolResult(params.name, params.arguments));
    setTimeout(sendResponse, Number(process.argv[2]), { result: { content: [{ type: 'text', text }] } });
  } else if (id !== undefined) {
    sendResponse({ error: { code: -32601, message: `There is no method ${method}` } });
  }
}
