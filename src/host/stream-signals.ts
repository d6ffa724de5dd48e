import { resolve } from 'node:path';
import type { AgentEvent, CallId } from '../engine/events.ts';
import type { Call } from '../engine/operation.ts';

/** The part of a call that the model has streamed so far. Paths may be relative. */
export type PartialCall =
  { kind: 'shell'; line: string; workdir?: string } | { kind: 'edit'; paths: readonly string[] };

/** An observation of the model relay. A thread is the main conversation or that of a subagent. */
export type StreamSignal =
  | { type: 'prompt'; text: string }
  | { type: 'partial-call'; thread: string; id: CallId; call: PartialCall }
  /** Each partial call of `thread` has either started or never will. */
  | { type: 'response-ended'; thread: string }
  | { type: 'lost' };

type ShellCallModule = typeof import('../shell/shell-call.ts');

/** Merges the relay's signals with the client's events, which may report the same prompts and calls. */
export class StreamSignalMerger {
  readonly #cwd: string;
  /** Streamed calls that have not started. */
  readonly #partialCalls = new Map<CallId, { thread: string; call: Call }>();
  /** The event types that the client has reported. The client is more accurate, so the relay's are then dropped. */
  readonly #clientEventTypes = new Set<AgentEvent['type']>();
  /** Loaded on first use, to keep the shell parser off the startup path of a wrapper's host. */
  #shellCallModule: Promise<ShellCallModule> | undefined;

  constructor(cwd: string) {
    this.#cwd = cwd;
  }

  async onSignal(signal: StreamSignal): Promise<AgentEvent[]> {
    this.#shellCallModule ??= import('../shell/shell-call.ts');
    const shellCallModule = await this.#shellCallModule;
    switch (signal.type) {
      case 'prompt':
        return this.#clientEventTypes.has('prompt') ? [] : [signal];
      case 'partial-call': {
        if (this.#clientEventTypes.has('call-streaming')) return [];
        const { id, thread } = signal;
        const call = this.#toCall(signal.call, shellCallModule);
        this.#partialCalls.set(id, { thread, call });
        return [{ type: 'call-streaming', id, call }];
      }
      case 'lost':
        return [{ type: 'reset', reason: 'observation-lost' }];
      case 'response-ended':
        return [...this.#partialCalls].flatMap(([id, { thread }]) =>
          thread === signal.thread ? this.#withdrawCall(id) : [],
        );
    }
  }

  /** Returns the withdrawals that the client's `event` implies. A call in a script starts under a different id. */
  onClientEvent(event: AgentEvent): AgentEvent[] {
    this.#clientEventTypes.add(event.type);
    if ((event.type !== 'call-started' && event.type !== 'call-denied') || this.#partialCalls.delete(event.id))
      return [];
    const [id] = [...this.#partialCalls].find(([, { call }]) => isSameCall(call, event.call)) ?? [];
    return id === undefined ? [] : [this.#withdrawCall(id)];
  }

  #withdrawCall(id: CallId): AgentEvent {
    this.#partialCalls.delete(id);
    return { type: 'call-withdrawn', id };
  }

  #toCall(partialCall: PartialCall, { parseShellCall }: ShellCallModule): Call {
    if (partialCall.kind === 'shell')
      return parseShellCall(partialCall.line, resolve(this.#cwd, partialCall.workdir ?? '.'));
    return { kind: 'edit', paths: partialCall.paths.map((path) => resolve(this.#cwd, path)) };
  }
}

function isSameCall(partialCall: Call, call: Call): boolean {
  return partialCall.kind === 'shell' ? call.kind === 'shell' && call.line === partialCall.line : call.kind === 'edit';
}
