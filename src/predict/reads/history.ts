import { stringify } from 'safe-stable-stringify';
import type { Json, McpRead } from '../../engine/operation.ts';
import { BoundedMap } from '../../util/collections.ts';
import { hashText } from '../../util/hash.ts';
import { PromptMentions } from './mentions.ts';
import { scanPrompt, scanResult } from './scan.ts';
import { type FeatureValues, fieldHashes } from './stored-names.ts';
import { ValueIndex } from './values.ts';

/** Identifies the kind of a source: a prompt, or one tool of one server. */
export type SourceOrigin = number;
const promptOrigin: SourceOrigin = 0;

/** A prompt, or a finished call with its result, from which arguments are taken. */
export interface ValueSource {
  origin: SourceOrigin;
  /** Absent for a prompt. */
  call?: McpRead;
  values: ValueIndex;
  step: number;
  /** The latest step that used a value of this source. */
  lastUseStep: number;
}

const maxSources = 48;

/** Hashes the server's name rather than its identity, so that templates learned from imported history apply. */
export function getToolOrigin(server: string, tool: string): SourceOrigin {
  return hashText(tool, hashText(server));
}

/** Returns a hash of a read, which is faster and smaller than its cache key because arguments can be large. */
export function getReadId({ server, tool, args }: McpRead): number {
  return hashText(stringify(args), getToolOrigin(server, tool));
}

export function createCallSource(call: McpRead, result: string, step: number): ValueSource {
  const values = new ValueIndex();
  const item = values.createItem();
  for (const [name, value] of Object.entries(call.args).slice(0, 20)) {
    for (const element of Array.isArray(value) ? value.slice(0, 20) : [value]) {
      if (typeof element === 'string' || typeof element === 'number')
        values.add(fieldHashes.argument(name), String(element), item);
    }
  }
  scanResult(result, values);
  return { origin: getToolOrigin(call.server, call.tool), call, values, step, lastUseStep: step };
}

/** The recent prompts, calls and results of this session. Never written to disk. */
export class ReadHistory {
  /** Newest first. */
  readonly sources: ValueSource[] = [];
  /** Counts prompts and groups of sibling calls. */
  step = 0;
  lastWriteStep = -1;
  lastPromptStep = 0;
  readonly mentions = new PromptMentions();
  /** The argument names of each tool's latest call. */
  readonly #argumentNamesByTool = new Map<SourceOrigin, string>();
  readonly #callStepsById = new BoundedMap<number, number>(2000);

  addPrompt(text: string): void {
    const values = new ValueIndex();
    scanPrompt(text, values);
    this.mentions.add(text);
    this.lastPromptStep = this.step;
    this.addSource({ origin: promptOrigin, values, step: this.step, lastUseStep: this.step });
  }

  addSource(source: ValueSource): void {
    if (this.sources.unshift(source) <= maxSources) return;
    const oldestUseStep = Math.min(...this.sources.map(({ lastUseStep }) => lastUseStep));
    const evictedIndex = this.sources.findLastIndex(({ lastUseStep }) => lastUseStep === oldestUseStep);
    this.sources.splice(evictedIndex, 1);
  }

  recordCall(read: McpRead): void {
    this.#callStepsById.set(getReadId(read), this.step);
    this.#argumentNamesByTool.set(getToolOrigin(read.server, read.tool), formatArgumentNames(read));
  }

  /** Compares the argument names of `read` with the tool's latest call. An agent tends to call a tool consistently. */
  getArgumentStyle(read: McpRead): FeatureValues['argumentStyle'] {
    const names = this.#argumentNamesByTool.get(getToolOrigin(read.server, read.tool));
    return names === undefined ? 'first' : names === formatArgumentNames(read) ? 'kept' : 'changed';
  }

  hasCalled(server: string, tool: string): boolean {
    return this.#argumentNamesByTool.has(getToolOrigin(server, tool));
  }

  /** Returns the latest step that made the call `id`. */
  findCallStep(id: number): number | undefined {
    return this.#callStepsById.get(id);
  }
}

function formatArgumentNames({ args }: McpRead): string {
  return Object.keys(args).sort().join();
}

/** Returns the latest value of argument `name` in calls to `server`, or only in calls of `tool` if given. */
export function findLatestArgument(
  sources: readonly ValueSource[],
  name: string,
  server: string,
  tool?: string,
): Json | undefined {
  return sources.find(
    ({ call }) => call?.server === server && (tool ?? call.tool) === call.tool && Object.hasOwn(call.args, name),
  )?.call?.args[name];
}
