import { setImmediate } from 'node:timers/promises';
import { Conversation, type Step, type StepResult } from './agent.ts';
import type { ResponsesRequest } from './codex-responses.ts';
import { type EncodedCalls, encodeCalls, type ScriptedCall, type ToolResult, type ToolStyle } from './codex-tools.ts';

interface PendingCall extends ScriptedCall {
  resolve(result: ToolResult): void;
}

const finalMessage = { type: 'message', role: 'assistant', content: [{ type: 'output_text', text: 'done' }] };

/** Acts as Codex's model for a scripted conversation and those of its subagents. */
export class CodexModel {
  readonly style: ToolStyle;
  /** Codex takes its default shell from the passwd entry, so the model must request any other. */
  shell: string | undefined;
  readonly #threads = new Map<string, ScriptedThread>();
  /** Conversations that wait for their thread's first request, by the agent's name. */
  readonly #pendingConversations = new Map<string, Conversation>();
  #lastId = 0;

  constructor(style: ToolStyle, conversation: Conversation) {
    this.style = style;
    this.#pendingConversations.set('/root', conversation);
  }

  async createResponse(request: ResponsesRequest): Promise<object[]> {
    const { thread_id: id, 'x-codex-turn-metadata': metadata = '{}' } = request.client_metadata;
    const { agent_name: name, thread_source: source } = JSON.parse(metadata);
    // The TUI requests a title on a separate thread.
    const conversation = ['user', 'subagent'].includes(source) && this.#pendingConversations.get(name ?? '/root');
    if (conversation && !this.#threads.has(id)) this.#threads.set(id, new ScriptedThread(this, conversation));
    return this.#threads.get(id)?.createResponse(request) ?? [finalMessage];
  }

  createId(): string {
    return `call_${++this.#lastId}`;
  }

  expectSubagent(conversation: Conversation): string {
    const name = this.createId();
    this.#pendingConversations.set(`/root/${name}`, conversation);
    return name;
  }
}

/** One step may take several responses, because a command can yield and a subagent must be awaited. */
class ScriptedThread {
  readonly #model: CodexModel;
  readonly #sentCalls = new Map<string, EncodedCalls<PendingCall>>();
  #queuedCalls: PendingCall[] = [];
  #isFinished = false;
  /** The command that a `write_stdin` step writes to. */
  #runningSessionId: number | undefined;
  #stepAvailable = Promise.withResolvers<void>();

  constructor(model: CodexModel, conversation: Conversation) {
    this.#model = model;
    void this.#runConversation(conversation);
  }

  async createResponse({ input }: ResponsesRequest): Promise<object[]> {
    for (const { call_id: id = '', output } of input) {
      const sent = this.#sentCalls.get(id);
      if (!sent || output === undefined) continue;
      this.#sentCalls.delete(id);
      const text = typeof output === 'string' ? output : output.map((part) => part.text).join('');
      for (const [index, result] of sent.decode(text).entries()) sent.calls[index]?.resolve(result);
    }
    if (this.#queuedCalls.length === 0 && !this.#isFinished) {
      this.#stepAvailable = Promise.withResolvers();
      await this.#stepAvailable.promise;
    }
    await setImmediate(); // The other calls of this response are queued in the same tick.
    if (this.#isFinished) return [finalMessage];
    return encodeCalls(this.#model.style, this.#queuedCalls.splice(0)).map((encoded) => {
      const id = this.#model.createId();
      this.#sentCalls.set(id, encoded);
      return { ...encoded.item, call_id: id };
    });
  }

  async #runConversation(conversation: Conversation): Promise<void> {
    let steps = await conversation.getNextSteps([]);
    while (steps.length > 0) {
      const results = await Promise.all(steps.map((step) => this.#runStep(step)));
      steps = await conversation.getNextSteps(results.map(({ output, failed }) => ({ output, failed })));
    }
    this.#isFinished = true;
    this.#stepAvailable.resolve();
  }

  #callTool(call: ScriptedCall): Promise<ToolResult> {
    const { promise, resolve } = Promise.withResolvers<ToolResult>();
    this.#queuedCalls.push({ ...call, resolve });
    this.#stepAvailable.resolve();
    return promise;
  }

  #runStep(step: Step): Promise<StepResult> {
    switch (step.kind) {
      case 'shell':
        return this.#runCommand({ cmd: step.line, workdir: step.workdir, yield_time_ms: step.yieldMs });
      case 'write': {
        const lines = step.text.replace(/\n$/, '').replace(/^/gm, '+');
        const input = `*** Begin Patch\n*** Add File: ${step.path}\n${lines}\n*** End Patch`;
        return this.#callTool({ name: 'apply_patch', input });
      }
      case 'mcp': {
        const [server, name] = [step.server.replace(/\W/g, '_'), step.tool.replace(/\W/g, '_')];
        return this.#callTool({ namespace: `mcp__${server}`, name, input: step.args });
      }
      case 'subagent':
        return this.#runSubagent(new Conversation(step.script));
      case 'native':
        if (step.tool === 'exec_command') return this.#runCommand({ ...step.args });
        return this.#callTool({
          name: step.tool,
          input: step.tool === 'write_stdin' ? { session_id: this.#runningSessionId, ...step.args } : step.args,
        });
    }
  }

  /** Polls a command that yields until it ends, unless `args.poll` is false. */
  async #runCommand({ poll = true, ...args }: { poll?: boolean; [name: string]: unknown }): Promise<StepResult> {
    let result = await this.#callTool({ name: 'exec_command', input: { shell: this.#model.shell, ...args } });
    let { output } = result;
    while (poll && result.sessionId !== undefined) {
      result = await this.#callTool({ name: 'write_stdin', input: { session_id: result.sessionId, chars: '' } });
      output += result.output;
    }
    this.#runningSessionId = result.sessionId ?? this.#runningSessionId;
    return { output, failed: result.failed };
  }

  async #runSubagent(conversation: Conversation): Promise<StepResult> {
    const input = { task_name: this.#model.expectSubagent(conversation), message: 'go', fork_turns: 'none' };
    await this.#callTool({ namespace: 'collaboration', name: 'spawn_agent', input });
    await this.#callTool({ namespace: 'collaboration', name: 'wait_agent', input: { timeout_ms: 120_000 } });
    const { outcome } = conversation;
    if (outcome && !('error' in outcome)) return { output: 'done', failed: false };
    return { output: String(outcome?.error ?? 'the subagent did not finish'), failed: true };
  }
}
