import type { ServerInfo } from '../../engine/events.ts';
import type { McpRead } from '../../engine/operation.ts';
import { hashText } from '../../util/hash.ts';
import { splitWords } from '../../util/text.ts';
import type { ModelState } from '../model-state.ts';
import { templateKeyPrefix } from '../row-keys.ts';
import { getToolOrigin, type SourceOrigin, type ValueSource } from './history.ts';
import { type CallTemplate, ConstantTable, findIteratedBinding, type SourceBinding } from './template.ts';

export interface IndexedTemplate extends CallTemplate {
  id: number;
  key: string;
  /** The binding of the iterated argument. */
  iteratedBinding: SourceBinding | undefined;
  /** The keys of the workspace rows that permit the template's data flows from a prompt or another server. */
  dataFlowKeys: string[];
}

/** Frozen: the prefixes of stored row keys. */
const serverRowPrefixes = {
  template: templateKeyPrefix,
  word: 'word\t',
  callCount: 'calls\t',
  binding: 'binding\t',
  latency: 'latency\t',
  thinkTime: 'pause\t',
  transition: 'habit\t',
  dataFlow: 'read flow\t',
};
const maxTemplates = 150;
const defaultLatencyMs = 1000;
const shortThinkTimeMs = 1500;

/** The model of one server: the server's model state, and the server's rows in the workspace's model state. */
export class ServerModel {
  readonly name: string;
  readonly identity: string;
  readonly constants: ConstantTable;
  /** The words in the names of called tools. A prompt that contains one of these words indicates the user's intent. */
  readonly vocabulary = new Set<string>();
  readonly modelState: ModelState;
  readonly #workspace: ModelState;
  #toolOrigins = new Set<SourceOrigin>();
  readonly #templates = new Map<string, IndexedTemplate>();
  readonly #templatesByTool = new Map<string, IndexedTemplate[]>();
  /** Caches counts from `modelState`, because every decision reads all of them. */
  readonly #transitionCountCache = new Map<string, Map<string | number, number>>();
  /** The transition targets that the current step has already counted. */
  readonly #countedTargets = new Set<string | number>();

  constructor({ name, identity, tools }: ServerInfo, modelState: ModelState, workspace: ModelState) {
    this.name = name;
    this.identity = identity;
    this.constants = new ConstantTable(workspace, identity);
    this.modelState = modelState;
    this.#workspace = workspace;
    this.setTools(tools);
    for (const [key] of modelState.entries())
      if (key.startsWith(serverRowPrefixes.word)) this.vocabulary.add(key.slice(serverRowPrefixes.word.length));
    const templateRows = [...modelState.entries()].filter(([key]) => key.startsWith(serverRowPrefixes.template));
    templateRows.sort(([, [a = 0]], [, [b = 0]]) => b - a);
    for (const [key] of templateRows.slice(0, maxTemplates)) this.#indexTemplate(key);
  }

  get templatesByTool(): Iterable<[string, readonly IndexedTemplate[]]> {
    return this.#templatesByTool;
  }

  /** Whether real calls in this workspace have shown each data flow from a prompt or another server. */
  isUsable({ key, dataFlowKeys }: IndexedTemplate): boolean {
    return this.#getCount(key) > 0 && dataFlowKeys.every((key) => this.#workspace.get(key));
  }

  setTools(tools: ServerInfo['tools']): void {
    this.#toolOrigins = new Set(tools.map((tool) => getToolOrigin(this.name, tool.name)));
    for (const template of this.#templates.values()) template.dataFlowKeys = this.#listDataFlowKeys(template);
  }

  /** Returns the number of real calls that the template has matched. */
  getSupport({ key }: IndexedTemplate): number {
    return this.#getCount(key);
  }

  /** Counts the words in the name of a called `tool`, whether the tool reads or writes. */
  recordToolName(tool: string): void {
    for (const word of splitWords(tool).filter((word) => word.length > 3)) {
      this.modelState.add(serverRowPrefixes.word + word, [1]);
      this.vocabulary.add(word);
    }
  }

  getCallCount(tool: string): number {
    return this.#getCount(serverRowPrefixes.callCount + tool);
  }

  /** Returns the number of steps that followed `stepName`, or those that used `target`: a tool or template id. */
  getTransitionCount(stepName: string, target: string | number = ''): number {
    const counts = this.#transitionCountCache.get(stepName) ?? new Map();
    let count = counts.get(target);
    if (count === undefined) {
      count = this.#getCount(getTransitionKey(stepName, target));
      if (counts.size > 4 * maxTemplates) counts.clear();
      this.#transitionCountCache.set(stepName, counts.set(target, count));
    }
    return count;
  }

  recordStep(stepName: string): void {
    this.#countedTargets.clear();
    this.#recordTransition(stepName, '');
  }

  /** Counts a real call of `tool` and the `templates` that match the call. */
  recordCall(tool: string, templates: readonly CallTemplate[], stepName: string): void {
    this.modelState.add(serverRowPrefixes.callCount + tool, [1]);
    this.#recordTransition(stepName, tool);
    for (const template of templates) {
      const key = serverRowPrefixes.template + JSON.stringify(template);
      this.modelState.add(key, [1]);
      this.#recordTransition(stepName, hashText(key));
      for (const dataFlowKey of this.#listDataFlowKeys(template)) this.#workspace.add(dataFlowKey, [1]);
      if (this.#templates.has(key)) continue;
      if (this.#templates.size >= maxTemplates) {
        const evictedTemplate = [...this.#templates.values()].reduce((a, b) =>
          this.getSupport(b) < this.getSupport(a) ? b : a,
        );
        this.#templates.delete(evictedTemplate.key);
        const remainingTemplates = this.#templatesByTool
          .get(evictedTemplate.tool)
          ?.filter(({ key }) => key !== evictedTemplate.key);
        this.#templatesByTool.set(evictedTemplate.tool, remainingTemplates ?? []);
      }
      this.#indexTemplate(key);
    }
  }

  /** Counts a match of `binding` for argument `name` of `tool`, and returns the new count. */
  recordBinding(tool: string, name: string, binding: string): number {
    const key = serverRowPrefixes.binding + hashText(binding, hashText(name, hashText(tool)));
    this.modelState.add(key, [1]);
    return this.modelState.get(key)?.[0] ?? 1;
  }

  recordPattern({ server, tool }: McpRead, name: string, { call }: ValueSource): void {
    // Frozen: the description is the key of the pattern's row.
    const sourceName = !call ? 'the prompt' : call.server === server ? call.tool : `${call.tool} on ${call.server}`;
    this.modelState.recordPattern(`${tool} takes ${name} from ${sourceName}`);
  }

  recordLatency(tool: string, durationMs: number): void {
    this.#addSample(serverRowPrefixes.latency + tool, durationMs);
  }

  getLatencyMs(tool: string): number {
    return this.#getMean(serverRowPrefixes.latency + tool) ?? defaultLatencyMs;
  }

  /** Records the time between a result of `tool` and the agent's next call. */
  recordThinkTime(tool: string, durationMs: number): void {
    this.#addSample(serverRowPrefixes.thinkTime + tool, durationMs);
  }

  /** Whether the think time after a result of `tool` is too short to hide the next read reliably. */
  hasShortThinkTime(tool: string): boolean {
    const thinkTimeMs = this.#getMean(serverRowPrefixes.thinkTime + tool) ?? Number.POSITIVE_INFINITY;
    return thinkTimeMs < Math.max(2 * this.getLatencyMs(tool), shortThinkTimeMs);
  }

  /** Updates a count and a sum that approximate the last eight samples. */
  #addSample(key: string, sample: number): void {
    const [count = 0, sum = 0] = this.modelState.get(key) ?? [];
    const decayRate = count >= 8 ? 1 / 8 : 0;
    this.modelState.add(key, [1 - decayRate * count, sample - decayRate * sum]);
  }

  #getMean(key: string): number | undefined {
    const [count = 0, sum = 0] = this.modelState.get(key) ?? [];
    return count > 0 && sum >= 0 ? sum / count : undefined;
  }

  #getCount(key: string): number {
    return this.modelState.get(key)?.[0] ?? 0;
  }

  #recordTransition(stepName: string, target: string | number): void {
    if (!this.#countedTargets.has(target)) this.modelState.add(getTransitionKey(stepName, target), [1]);
    this.#countedTargets.add(target);
    this.#transitionCountCache.get(stepName)?.delete(target);
  }

  #listDataFlowKeys({ args }: CallTemplate): string[] {
    return args.flatMap(([, binding]) => {
      const isExternal = binding.from === 'source' && !this.#toolOrigins.has(binding.origin);
      return isExternal ? `${serverRowPrefixes.dataFlow}${binding.origin}\t${hashText(this.identity)}` : [];
    });
  }

  #indexTemplate(key: string): void {
    const template: CallTemplate = JSON.parse(key.slice(serverRowPrefixes.template.length));
    const { tool, args } = template;
    const indexedTemplate: IndexedTemplate = {
      tool,
      args,
      id: hashText(key),
      key,
      iteratedBinding: findIteratedBinding(template),
      dataFlowKeys: this.#listDataFlowKeys(template),
    };
    this.#templates.set(key, indexedTemplate);
    this.#templatesByTool.set(tool, [...(this.#templatesByTool.get(tool) ?? []), indexedTemplate]);
  }
}

function getTransitionKey(stepName: string, target: string | number): string {
  return serverRowPrefixes.transition + hashText(String(target), hashText(stepName));
}
