import { existsSync } from 'node:fs';
import { createServer, type ServerResponse } from 'node:http';
import { resolve } from 'node:path';
import { json } from 'node:stream/consumers';
import { quoteWord } from '../../src/util/text.ts';
import { Conversation, type Step, type StepResult, type StreamChunks } from './agent.ts';
import type { Scope } from './files.ts';
import { listenForTest } from './loopback.ts';
import type { ModelServer } from './session.ts';

type MessageContent =
  string | { type: string; text?: string; tool_use_id?: string; content?: MessageContent; is_error?: boolean }[];

export interface MessagesRequest {
  messages: { role: string; content: MessageContent }[];
  tools?: { name: string }[];
  stream?: boolean;
}

export interface ClaudeModelServer extends ModelServer {
  /** The body of the latest request that offered tools. */
  readonly latestRequest: MessagesRequest | undefined;
}

interface ToolUseBlock {
  id: string;
  name: string;
  input: object;
}

/** A conversation, with its calls that await a result and the files that it has read. */
interface ModelThread {
  conversation: Conversation;
  openCallIds: string[];
  readPaths: Set<string>;
}

/** Serves a conversation, and those of its subagents, as Claude Code's model. */
export async function serveMessages(
  scope: Scope,
  project: string,
  mainConversation: Conversation,
  streamChunks: StreamChunks = (input) => [input],
): Promise<ClaudeModelServer> {
  const createThread = (conversation: Conversation): ModelThread => ({
    conversation,
    openCallIds: [],
    readPaths: new Set(),
  });
  const rootThread = createThread(mainConversation);
  const subagents: ModelThread[] = [];
  const state = { url: '', requestCount: 0, latestRequest: undefined as MessagesRequest | undefined };
  let lastId = 0;
  const createToolUse = (name: string, input: object) => ({ id: `toolu_${++lastId}`, name, input });

  /** The last returned call produces the result of `step`. */
  function toToolUses(step: Step, { readPaths }: ModelThread): ToolUseBlock[] {
    switch (step.kind) {
      case 'shell':
        return [
          createToolUse('Bash', {
            command: step.workdir ? `(cd ${quoteWord(step.workdir)} && ${step.line})` : step.line,
          }),
        ];
      case 'write': {
        const file_path = resolve(project, step.path);
        const readCalls =
          existsSync(file_path) && !readPaths.has(file_path) ? [createToolUse('Read', { file_path })] : [];
        readPaths.add(file_path);
        return [...readCalls, createToolUse('Write', { file_path, content: step.text })];
      }
      case 'mcp':
        return [createToolUse(`mcp__${step.server.replace(/[^\w-]/g, '_')}__${step.tool}`, step.args)];
      case 'subagent': {
        const prompt = `subagent#${subagents.push(createThread(new Conversation(step.script))) - 1}`;
        const input = { description: 'task', prompt, subagent_type: 'general-purpose', run_in_background: false };
        return [createToolUse('Agent', input)];
      }
      case 'native':
        return [createToolUse(step.tool, step.args)];
    }
  }

  async function getNextToolUses({ messages }: MessagesRequest): Promise<ToolUseBlock[]> {
    const subagent = getContentText(messages.find(({ role }) => role === 'user')?.content).match(/subagent#(\d+)/)?.[1];
    const thread = subagent === undefined ? rootThread : (subagents[Number(subagent)] as ModelThread);
    const blocks = messages.flatMap(({ content }) => (typeof content === 'string' ? [] : content));
    const results = thread.openCallIds.map((id): StepResult => {
      const block = blocks.findLast(({ tool_use_id }) => tool_use_id === id);
      return { output: removeClientAdditions(getContentText(block?.content)), failed: block?.is_error === true };
    });
    const calls = (await thread.conversation.getNextSteps(results)).map((step) => toToolUses(step, thread));
    thread.openCallIds = calls.map((stepCalls) => (stepCalls.at(-1) as ToolUseBlock).id);
    return calls.flat();
  }

  const server = createServer(async (request, response) => {
    if (request.method !== 'POST' || !/^\/v1\/messages(\?|$)/.test(request.url ?? '')) {
      return void response.writeHead(404).end();
    }
    const body = (await json(request)) as MessagesRequest;
    state.requestCount++;
    // The terminal interface requests a title, without tools.
    if (body.tools?.length) state.latestRequest = body;
    await streamResponse(response, body.tools?.length ? await getNextToolUses(body) : [], streamChunks);
  });
  state.url = await listenForTest(scope, server);
  return state;
}

async function streamResponse(
  response: ServerResponse,
  calls: readonly ToolUseBlock[],
  streamChunks: StreamChunks,
): Promise<void> {
  const sendEvent = (type: string, rest: object = {}) =>
    response.write(`event: ${type}\ndata: ${JSON.stringify({ type, ...rest })}\n\n`);
  const usage = { input_tokens: 1, output_tokens: 1 };
  response.writeHead(200, { 'content-type': 'text/event-stream' });
  const id = `msg_${crypto.randomUUID()}`;
  sendEvent('message_start', {
    message: { id, type: 'message', role: 'assistant', model: 'scripted', content: [], usage },
  });
  for (const [index, { id, name, input }] of calls.entries()) {
    sendEvent('content_block_start', { index, content_block: { type: 'tool_use', id, name, input: {} } });
    for await (const partial_json of streamChunks(JSON.stringify(input))) {
      sendEvent('content_block_delta', { index, delta: { type: 'input_json_delta', partial_json } });
    }
    sendEvent('content_block_stop', { index });
  }
  if (calls.length === 0) {
    sendEvent('content_block_start', { index: 0, content_block: { type: 'text', text: '' } });
    sendEvent('content_block_delta', { index: 0, delta: { type: 'text_delta', text: 'done' } });
    sendEvent('content_block_stop', { index: 0 });
  }
  sendEvent('message_delta', { delta: { stop_reason: calls.length > 0 ? 'tool_use' : 'end_turn' }, usage });
  sendEvent('message_stop');
  response.end();
}

function getContentText(content: MessageContent | undefined = ''): string {
  return typeof content === 'string' ? content : content.map(({ text = '' }) => text).join('\n');
}

/** The client appends reminders, and a subagent's id and timings, to results. */
function removeClientAdditions(output: string): string {
  return output.replace(/\s*<system-reminder>.*?<\/system-reminder>/gs, '').replace(/\s*agentId: .*/s, '');
}
