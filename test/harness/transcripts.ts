import { clients } from '../../src/clients/registry.ts';
import { SessionReader } from '../../src/replay/history/session-reader.ts';
import type { TraceCall, TraceSession } from '../../src/replay/trace-format.ts';

/** Builds the rows of a Claude Code transcript, with a virtual clock. */
export class ClaudeTranscript {
  readonly rows: object[] = [];
  nowMs: number;
  readonly #commonFields: object;
  readonly #sessionId: string;

  constructor(sessionId: string, cwd: string, startedAt = Date.UTC(2026, 0, 1)) {
    this.#commonFields = { sessionId, cwd, isSidechain: false };
    this.#sessionId = sessionId;
    this.nowMs = startedAt;
  }

  get text(): string {
    return toJsonLines(this.rows);
  }

  addRow(type: string, fields: object): this {
    this.rows.push({ type, timestamp: new Date(this.nowMs).toISOString(), ...this.#commonFields, ...fields });
    return this;
  }

  advanceClock(ms: number): this {
    this.nowMs += ms;
    return this;
  }

  addPrompt(content: string, fields = {}): this {
    return this.addRow('user', { message: { role: 'user', content }, ...fields });
  }

  addToolUse(id: string, name: string, input: object, fields = {}): this {
    return this.addRow('assistant', { message: { id, content: [{ type: 'tool_use', id, name, input }] }, ...fields });
  }

  addResult(id: string, content = '', fields = {}, failed = false): this {
    const block = { type: 'tool_result', tool_use_id: id, content, is_error: failed };
    return this.addRow('user', { message: { role: 'user', content: [block] }, ...fields });
  }

  addCall(name: string, input: object, ms: number, output = ''): this {
    const id = `${this.#sessionId}-${this.nowMs}`;
    return this.addToolUse(id, name, input).advanceClock(ms).addResult(id, output);
  }

  /** Each round has an edit, 6 s of think time and a check of 8 s. */
  addEditLoop(rounds: number, command = 'npm test', output = 'ok'): this {
    for (let round = 0; round < rounds; round++) {
      this.advanceClock(3000)
        .addCall('Edit', { file_path: 'src/a.ts' }, 20)
        .advanceClock(6000)
        .addCall('Bash', { command }, 8000, output);
    }
    return this;
  }
}

export function toJsonLines(rows: readonly unknown[]): string {
  return rows.map((row) => `${JSON.stringify(row)}\n`).join('');
}

export async function importSessions(...paths: string[]): Promise<{ sessions: TraceSession[]; reader: SessionReader }> {
  const reader = new SessionReader(paths, clients);
  const sessions: TraceSession[] = [];
  for await (const { session } of reader.readSessions()) sessions.push(session);
  return { sessions, reader };
}

export function listCalls(session: TraceSession | undefined): TraceCall[] {
  return session?.events.filter((event) => event.type === 'call') ?? [];
}
