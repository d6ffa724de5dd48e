import { computeShortHash } from '../../util/hash.ts';
import { getMemberKey, type ModelState } from '../model-state.ts';
import { type CheckCommand, decodeCommand, encodeCommand } from './command.ts';

/** How often each command followed one context key. */
export interface ConditionalFrequency {
  /** The number of edit intervals in which the key occurred. */
  intervalCount: number;
  /** Returns the fraction of those intervals in which the command then ran. */
  getRate(commandId: string): number;
}

export interface SessionFrequency {
  /** The number of sessions that ran the command. */
  sessionCount: number;
  /** The decayed fraction of recent sessions that ran the command, from 0 to 1. */
  recentFraction: number;
}

// Frozen: these three strings are parts of stored row keys.
const contextKeyPrefix = 'habit ';
const commandGroup = 'check';
/** The id shared by all retargeted commands, because each of those commands may be new. */
export const retargetedCommandId = 'derived';

/** Bounds memory in an edit interval that lasts for hours. */
const maxActiveContextKeys = 200;
/** The fraction by which `recentFraction` decays with each session that runs checks. */
const sessionDecayRate = 0.15;
const maxLoadedCommands = 10;

/** Counts the commands that followed a context key, such as "this file was edited", within one edit interval. */
export class ConditionalFrequencyTable {
  readonly #modelState: ModelState;
  /** The keys of the current interval, each with the ids of the commands already counted for that key. */
  readonly #countedIdsByKey = new Map<string, Set<string>>();

  constructor(modelState: ModelState) {
    this.#modelState = modelState;
  }

  /** Records that `contextKey` holds now, and returns the key's frequencies so far. */
  observeKey(contextKey: string): ConditionalFrequency {
    const key = contextKeyPrefix + computeShortHash(contextKey);
    if (!this.#countedIdsByKey.has(key) && this.#countedIdsByKey.size < maxActiveContextKeys)
      this.#countedIdsByKey.set(key, new Set());
    const intervalCount = this.#modelState.get(key)?.[0] ?? 0;
    const commandCounts = intervalCount > 0 ? this.#modelState.getGroup(key) : undefined;
    return { intervalCount, getRate: (id) => (commandCounts?.get(id)?.[0] ?? 0) / (intervalCount + 1) };
  }

  recordRun(commandId: string): void {
    for (const [key, countedIds] of this.#countedIdsByKey) {
      if (countedIds.has(commandId)) continue;
      if (countedIds.size === 0) this.#modelState.add(key, [1]);
      this.#modelState.add(getMemberKey(key, commandId), [1]);
      countedIds.add(commandId);
    }
  }

  endEditInterval(): void {
    for (const [key, countedIds] of this.#countedIdsByKey) if (countedIds.size === 0) this.#modelState.add(key, [1]);
    this.#countedIdsByKey.clear();
  }
}

/** The commands that earlier sessions ran in this workspace. */
export class CommandFrequencies {
  /** The most frequent commands, in descending order. */
  readonly commands: readonly CheckCommand[];
  readonly #modelState: ModelState;
  /** The rows at the start of the session, by command id. */
  readonly #rows = new Map<string, SessionFrequency & { member: string }>();
  readonly #countedIds = new Set<string>();

  constructor(modelState: ModelState) {
    this.#modelState = modelState;
    for (const [member, [sessionCount = 0, storedFraction = 0]] of modelState.getGroup(commandGroup) ?? []) {
      // Concurrent sessions each add a change, so the sum may leave the range 0 to 1.
      const recentFraction = Math.min(1, Math.max(0, storedFraction));
      this.#rows.set(member.slice(0, member.indexOf(' ')), { member, sessionCount, recentFraction });
    }
    const computeScore = ({ sessionCount, recentFraction }: SessionFrequency) => (recentFraction + 0.02) * sessionCount;
    this.commands = [...this.#rows]
      .sort(([, a], [, b]) => computeScore(b) - computeScore(a))
      .slice(0, maxLoadedCommands)
      .flatMap(([id, { member }]) => decodeCommand(member.slice(id.length + 1)) ?? []);
  }

  getFrequency({ id }: CheckCommand): SessionFrequency {
    return this.#rows.get(id) ?? { sessionCount: 0, recentFraction: 0 };
  }

  recordRun(command: CheckCommand): void {
    if (!command.isStorable || this.#countedIds.has(command.id)) return;
    if (this.#countedIds.size === 0) this.#decayAll();
    this.#countedIds.add(command.id);
    const existingMember = this.#rows.get(command.id)?.member;
    const member =
      existingMember && this.#isStored(existingMember) ? existingMember : `${command.id} ${encodeCommand(command)}`;
    this.#modelState.add(getMemberKey(commandGroup, member), [1, sessionDecayRate]);
  }

  #decayAll(): void {
    for (const { member, recentFraction } of this.#rows.values()) {
      // Do not recreate a row that was cleared in the meantime, or refresh a row that has decayed and should expire.
      if (recentFraction > 0.01 && this.#isStored(member))
        this.#modelState.add(getMemberKey(commandGroup, member), [0, -sessionDecayRate * recentFraction]);
    }
  }

  #isStored(member: string): boolean {
    return this.#modelState.getGroup(commandGroup)?.has(member) === true;
  }
}
