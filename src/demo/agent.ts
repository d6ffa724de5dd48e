import { spawn } from 'node:child_process';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout } from 'node:timers/promises';
import type { Client } from '@modelcontextprotocol/client';
import type { Call } from '../engine/operation.ts';
import type { Host } from '../host/host.ts';
import { parseShellCall } from '../shell/shell-call.ts';

/** One tool call, timed by the agent. `end` is undefined while the call is pending. */
export interface TimedCall {
  name: string;
  start: number;
  end?: number;
  result?: string;
}

export interface AgentContext {
  project: string;
  env: Record<string, string>;
  tracker: Client;
  /** Undefined in the run without speculation. */
  host?: Host;
  signal: AbortSignal;
}

/** The tools of a coding agent. `think` is a timer, and every other method does real work. */
export class DemoAgent {
  readonly calls: TimedCall[] = [];
  readonly #context: AgentContext;

  constructor(context: AgentContext) {
    this.#context = context;
  }

  receivePrompt(text: string): void {
    this.#context.host?.observe({ type: 'prompt', text });
  }

  endTurn(): void {
    this.#context.host?.observe({ type: 'turn-ended' });
  }

  think(ms: number): Promise<void> {
    return setTimeout(ms, undefined, { signal: this.#context.signal });
  }

  /** Reports nothing to the host, because the wrapper reports MCP calls. */
  callTracker(name: string, args: Record<string, string>): Promise<string> {
    return this.#runTimed(name, async () => {
      const [block] = (await this.#context.tracker.callTool({ name, arguments: args })).content;
      return block?.type === 'text' ? block.text : '';
    });
  }

  editFile(file: string, source: string): Promise<string> {
    const path = join(this.#context.project, file);
    return this.#runReported('edit', { kind: 'edit', paths: [path] }, () => writeFile(path, source).then(() => ''));
  }

  runShell(name: string, line: string): Promise<string> {
    const { project: cwd, env } = this.#context;
    return this.#runReported(name, parseShellCall(line, cwd), async () => {
      const { stdout, stderr } = spawn('bash', ['-c', line], { cwd, env, stdio: ['ignore', 'pipe', 'pipe'] });
      return (await Promise.all([text(stdout), text(stderr)])).join('');
    });
  }

  #runReported(name: string, call: Call, run: () => Promise<string>): Promise<string> {
    const { host } = this.#context;
    const id = `call-${this.calls.length}`;
    return this.#runTimed(name, async () => {
      host?.observe({ type: 'call-started', id, call });
      await host?.checks?.waitForCancelledJobs();
      const result = await run();
      host?.observe({ type: 'call-finished', id, failed: result.includes('FAIL'), result });
      return result;
    });
  }

  async #runTimed(name: string, run: () => Promise<string>): Promise<string> {
    const timedCall: TimedCall = { name, start: performance.now() };
    this.calls.push(timedCall);
    timedCall.result = await run();
    timedCall.end = performance.now();
    return timedCall.result;
  }
}
