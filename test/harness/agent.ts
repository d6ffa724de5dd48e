/** A client-neutral tool call, which each scripted model encodes. Paths are relative to the project. */
export type Step =
  | {
      kind: 'shell';
      line: string;
      workdir?: string;
      /** The time that Codex waits before it lets the model poll. */
      yieldMs?: number;
    }
  | { kind: 'write'; path: string; text: string }
  | { kind: 'mcp'; server: string; tool: string; args: object }
  | { kind: 'subagent'; script: Script }
  /** A client-specific tool, by its name in that client. */
  | { kind: 'native'; tool: string; args: object };

/** A tool result as the model receives it, without the ids and timings that differ in every run. */
export interface StepResult {
  output: string;
  failed: boolean;
}

/** Splits a call's input into the deltas of the model's stream, and yields each when it is due. */
export type StreamChunks = (input: string) => AsyncIterable<string> | Iterable<string>;

export type Script = (agent: Agent) => Promise<void>;

interface Exchange {
  steps: readonly Step[];
  resolve(results: readonly StepResult[]): void;
}

/** The script's side of a conversation. The model's think time is the time between the script's calls. */
export class Agent {
  /** The results so far. `waitsMs` holds the time that each response waited for its results. */
  readonly results: StepResult[] = [];
  readonly waitsMs: number[] = [];
  readonly #send: (exchange: Exchange) => void;

  constructor(send: (exchange: Exchange) => void) {
    this.#send = send;
  }

  /** Issues `steps` in one model response. */
  async callInParallel(...steps: Step[]): Promise<readonly StepResult[]> {
    const start = performance.now();
    const results = await new Promise<readonly StepResult[]>((resolve) => this.#send({ steps, resolve }));
    this.waitsMs.push(performance.now() - start);
    this.results.push(...results);
    return results;
  }

  async call(step: Step): Promise<StepResult> {
    return (await this.callInParallel(step))[0] as StepResult;
  }

  shell(line: string, workdir?: string): Promise<StepResult> {
    return this.call({ kind: 'shell', line, workdir });
  }

  write(path: string, text: string): Promise<StepResult> {
    return this.call({ kind: 'write', path, text });
  }

  mcp(server: string, tool: string, args: object = {}): Promise<StepResult> {
    return this.call({ kind: 'mcp', server, tool, args });
  }
}

/** The model server's side of a conversation: each request supplies the last results and gets the next steps. */
export class Conversation {
  readonly agent = new Agent((exchange) => {
    this.#pendingExchange = exchange;
    this.#deliver(exchange.steps);
  });
  /** Set once the script has returned or thrown. */
  outcome: { error?: unknown } | undefined;
  readonly #script: Script;
  #pendingExchange: Exchange | undefined;
  #deliver: (steps: readonly Step[]) => void = () => {};

  constructor(script: Script) {
    this.#script = script;
  }

  /** Resolves with an empty array when the script has ended. The model then sends its final message. */
  getNextSteps(results: readonly StepResult[]): Promise<readonly Step[]> {
    return new Promise((deliver) => {
      this.#deliver = deliver;
      if (this.outcome) deliver([]);
      else if (this.#pendingExchange) this.#pendingExchange.resolve(results);
      else void this.#run();
    });
  }

  async #run(): Promise<void> {
    this.outcome = await this.#script(this.agent).then(
      () => ({}),
      (error) => ({ error }),
    );
    this.#deliver([]);
  }
}
