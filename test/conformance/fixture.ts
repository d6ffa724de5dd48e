// A server on the official SDK for the suite to test: `node <bundle> stdio`, or `node <bundle> http`, which prints its URL.
import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { toNodeHandler } from '@modelcontextprotocol/node';
import {
  createMcpHandler,
  fromJsonSchema,
  hostHeaderValidationResponse,
  isLegacyRequest,
  localhostAllowedHostnames,
  localhostAllowedOrigins,
  McpServer,
  originValidationResponse,
  ResourceTemplate,
  WebStandardStreamableHTTPServerTransport,
} from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';
import * as z from 'zod';
import { tasks, taskTools } from './fixture-tasks.ts';
import {
  createFormRequest,
  createResourceBlock,
  createTextBlock,
  imageBlock,
  tools as plainTools,
  requestMissingInput,
  schemas,
  verifyState,
} from './fixture-tools.ts';

const tools = { ...plainTools, ...taskTools };

const isStdio = process.argv[2] === 'stdio';
const statelessHandler = createMcpHandler(createFixtureServer, { legacy: 'reject' });
const sessions = new Map<string, WebStandardStreamableHTTPServerTransport>();
const inputSchemas = new Map(
  Object.keys(tools).map((name) => [
    name,
    fromJsonSchema<Record<string, unknown>>({ type: 'object', ...schemas[name] }),
  ]),
);

function createFixtureServer(): McpServer {
  const capabilities = { logging: {}, completions: {}, resources: { subscribe: true } };
  const mcp = new McpServer(
    { name: 'fixture', version: '1.0.0' },
    { capabilities, requestState: { verify: verifyState }, extensions: [tasks] },
  );
  // Every tool is declared read-only, so that prefetching is active during the run.
  const annotations = { readOnlyHint: true };
  for (const [name, inputSchema] of inputSchemas) {
    mcp.registerTool(name, { description: name, inputSchema, annotations }, (args, context) =>
      (tools[name] as (typeof tools)[string])(context, args),
    );
  }
  const registerTrigger = (name: string, notifyChange: () => unknown) =>
    mcp.registerTool(name, { description: name }, async () => {
      await notifyChange();
      return { content: [createTextBlock('Changed')] };
    });
  registerTrigger('test_trigger_tool_change', () =>
    isStdio ? mcp.sendToolListChanged() : statelessHandler.notify.toolsChanged(),
  );
  registerTrigger('test_trigger_prompt_change', () =>
    isStdio ? mcp.sendPromptListChanged() : statelessHandler.notify.promptsChanged(),
  );
  addPrompts(mcp);
  addResources(mcp);
  mcp.server.setRequestHandler('completion/complete', () => ({ completion: { values: [] } }));
  return mcp;
}

function addPrompts(mcp: McpServer): void {
  const metadata = { description: 'A prompt' };
  const createPrompt = <Content>(...blocks: Content[]) => ({
    messages: blocks.map((content) => ({ role: 'user' as const, content })),
  });
  mcp.registerPrompt('test_simple_prompt', metadata, () => createPrompt(createTextBlock('A simple prompt')));
  mcp.registerPrompt('test_prompt_with_image', metadata, () => createPrompt(imageBlock));
  mcp.registerPrompt(
    'test_prompt_with_arguments',
    { ...metadata, argsSchema: z.object({ arg1: z.string(), arg2: z.string() }) },
    ({ arg1, arg2 }) => createPrompt(createTextBlock(`${arg1} and ${arg2}`)),
  );
  mcp.registerPrompt(
    'test_prompt_with_embedded_resource',
    { ...metadata, argsSchema: z.object({ resourceUri: z.string() }) },
    ({ resourceUri }) => createPrompt(createResourceBlock(resourceUri)),
  );
  mcp.registerPrompt(
    'test_input_required_result_prompt',
    { ...metadata, argsSchema: z.object({}) },
    (_, context) =>
      requestMissingInput(context, { user_context: createFormRequest({ context: { type: 'string' } }) }) ??
      createPrompt(createTextBlock('Hi')),
  );
}

function addResources(mcp: McpServer): void {
  const metadata = { description: 'A resource' };
  const readTextResource = ({ href }: URL) => ({
    contents: [{ uri: href, mimeType: 'text/plain', text: `This is ${href}` }],
  });
  mcp.registerResource('text', 'test://static-text', metadata, readTextResource);
  mcp.registerResource('binary', 'test://static-binary', metadata, ({ href }) => ({
    contents: [{ uri: href, mimeType: imageBlock.mimeType, blob: imageBlock.data }],
  }));
  mcp.registerResource(
    'data',
    new ResourceTemplate('test://template/{id}/data', { list: undefined }),
    metadata,
    readTextResource,
  );
  mcp.server.setRequestHandler('resources/subscribe', () => ({}));
  mcp.server.setRequestHandler('resources/unsubscribe', () => ({}));
}

async function fetch(request: Request): Promise<Response> {
  const rejection =
    hostHeaderValidationResponse(request, localhostAllowedHostnames()) ??
    originValidationResponse(request, localhostAllowedOrigins());
  if (rejection) return rejection;
  if (!(await isLegacyRequest(request))) return statelessHandler.fetch(request);
  const id = request.headers.get('mcp-session-id');
  if (id) return sessions.get(id)?.handleRequest(request) ?? new Response(null, { status: 404 });
  const transport = new WebStandardStreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id): void => void sessions.set(id, transport),
    onsessionclosed: (id) => void sessions.delete(id),
  });
  await createFixtureServer().connect(transport);
  return transport.handleRequest(request);
}

if (isStdio) serveStdio(createFixtureServer);
else {
  const server = createServer(toNodeHandler({ fetch })).listen(0, '127.0.0.1', () =>
    console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`),
  );
}
