import type { Failure } from '../../src/engine/failure.ts';
import type { Check, JsonObject, McpRead, Operation } from '../../src/engine/operation.ts';
import { defaultSettings, type Settings } from '../../src/engine/settings.ts';
import { type SessionInfo, SessionLog } from '../../src/stats/session-log.ts';

export function createCheck(argv: string[], env: Record<string, string> = {}): Check {
  const text = [...Object.entries(env).map((pair) => pair.join('=')), ...argv].join(' ');
  return { kind: 'check', class: 'test', argv, env, cwd: '/code/shop', streams: 'merged', sink: 'client', text };
}

export function createRead(server: string, tool: string, args: JsonObject = {}): McpRead {
  return { kind: 'read', server, tool, args };
}

export function createSettings(stateDir: string): Settings {
  return { ...defaultSettings, state: { ...defaultSettings.state, path: stateDir } };
}

/** Records the trace entries that the engine would emit for a session, on a virtual clock. */
export class RecordedSession {
  readonly log: SessionLog;
  nowMs = 0;
  #lastId = 0;
  #epoch = 0;

  constructor(stateDir: string, info: Partial<SessionInfo> = {}) {
    this.log = new SessionLog(createSettings(stateDir), {
      client: 'claude',
      workspace: '/code/shop',
      origin: Date.now(),
      ...info,
    });
  }

  advanceTime(ms: number): this {
    this.nowMs += ms;
    return this;
  }

  recordPrompt(): this {
    this.log.record({ at: this.nowMs, type: 'prompt' });
    return this;
  }

  recordEdit(detail = 'src/cart.ts'): this {
    this.log.record({ at: this.nowMs, type: 'reset', epoch: ++this.#epoch, reason: 'edit', detail });
    this.log.record({
      at: this.advanceTime(40).nowMs,
      type: 'call',
      call: `${++this.#lastId}`,
      kind: 'edit',
      work: [],
      ms: 40,
      failed: false,
    });
    return this;
  }

  /** Records a job that runs for `ms`, and is looked up `lookupDelayMs` after its launch. */
  recordServed(operation: Operation, ms: number, lookupDelayMs = ms): this {
    const job = this.#recordLaunch(operation);
    const waitedMs = Math.max(0, ms - lookupDelayMs);
    const call = `${++this.#lastId}`;
    this.log.record({ at: this.nowMs + ms, type: 'ready', job, ranMs: ms });
    const at = this.advanceTime(lookupDelayMs + waitedMs).nowMs;
    this.log.record({
      at,
      type: waitedMs ? 'join' : 'hit',
      job,
      call,
      work: operation,
      hiddenMs: ms - waitedMs,
      waitedMs,
    });
    return this.#recordCallEnd(call, operation, waitedMs);
  }

  recordMiss(operation: Operation, ms: number, failure: Failure = { reason: 'no-guess' }, waitedMs = 0): this {
    const call = `${++this.#lastId}`;
    this.log.record({
      at: this.advanceTime(waitedMs).nowMs,
      type: 'miss',
      call,
      work: operation,
      waitedMs,
      ...failure,
    });
    return this.advanceTime(ms).#recordCallEnd(call, operation, ms + waitedMs);
  }

  recordDiscard(
    operation: Operation,
    ranMs: number,
    failure: Failure = { reason: 'stale', detail: 'src/cart.ts' },
  ): this {
    const job = this.#recordLaunch(operation);
    this.log.record({
      at: this.advanceTime(ranMs).nowMs,
      type: 'discard',
      job,
      work: operation,
      ranMs,
      cpuMs: ranMs / 2,
      ...failure,
    });
    return this;
  }

  /** Records `count` rounds of 14 entries each, which include every outcome. */
  recordRounds(count: number, seed = 0): this {
    for (let round = seed; round < seed + count; round++) {
      const check = createCheck(['npm', 'test', '--', `part-${round % 5}.test.ts`]);
      this.advanceTime(4000).recordEdit().recordDiscard(check, 900);
      this.recordServed(check, 3000, 1000 * (round % 5));
      this.recordServed(createRead('tracker', `get_${round % 3}`, { id: round }), 300).recordMiss(
        createCheck(['npx', 'tsc']),
        2000,
      );
    }
    return this;
  }

  end(): void {
    this.log.record({ at: this.nowMs, type: 'reset', epoch: ++this.#epoch, reason: 'session-ended' });
    this.log.close();
  }

  #recordLaunch(operation: Operation): number {
    const job = ++this.#lastId;
    const prediction = { work: operation, probability: 0.82, why: 'follows an edit' };
    this.log.record({ at: this.nowMs, type: 'launch', job, way: 'tracked', epoch: this.#epoch, ...prediction });
    return job;
  }

  #recordCallEnd(call: string, operation: Operation, ms: number): this {
    const kind = operation.kind === 'check' ? 'shell' : 'mcp';
    this.log.record({ at: this.nowMs, type: 'call', call, kind, work: [operation], ms, failed: false });
    return this;
  }
}
