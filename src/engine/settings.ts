import type { CheckClass, Json } from './operation.ts';

export const efforts = ['low', 'normal', 'high'] as const;
export type Effort = (typeof efforts)[number];

export const readModes = ['strict', 'annotated', 'off'] as const;
export type ReadMode = (typeof readModes)[number];

/** An explicit prediction: after `trigger`, call `tool`. */
export interface PredictionRule {
  trigger: string;
  tool: string;
  /** A string that starts with `$args.`, `$result.` or `$item` is a selector; anything else is a constant. */
  args?: Record<string, Json>;
  /** A selector for a list. The rule fires once for each of its first `limit` items. */
  forEach?: string;
  limit?: number;
}

/** The prefetch settings of one server. */
export interface ReadSettings {
  mode: ReadMode;
  /** The default is `normal`, or `low` on battery. */
  effort?: Effort;
  /** Tool names, with `*` as a wildcard. */
  allow: readonly string[];
  deny: readonly string[];
  lifetimeMs: number;
  lifetimeMsByTool: Readonly<Record<string, number>>;
  /** Tools with a lower expected latency are not prefetched. */
  minLatencyMs: number;
  callsPerMinute: number;
  concurrency: number;
  rules: readonly PredictionRule[];
}

export interface CheckSettings {
  enabled: boolean;
  /** The default is `normal`, or `low` on battery and for in-place runs. */
  effort?: Effort;
  lowPriority: boolean;
  /** The command to use for a class, overriding the project's manifests. */
  pin: Partial<Record<CheckClass, string>>;
  /** Commands that are never predicted, with `*` as a wildcard. */
  exclude: readonly string[];
}

export interface Settings {
  /** Execute speculatively only what the client's rules allow without a prompt. */
  rulesOnly: boolean;
  statsTool: boolean;
  /** Act on calls that the model is still streaming. */
  streamSignals: boolean;
  checks: CheckSettings;
  reads: ReadSettings;
  /** Complete settings for the servers that differ from `reads`. */
  servers: Readonly<Record<string, ReadSettings>>;
  state: { path?: string; retentionDays: number; maxBytes: number };
}

export const defaultSettings: Settings = {
  rulesOnly: false,
  statsTool: true,
  streamSignals: true,
  checks: { enabled: true, lowPriority: true, pin: {}, exclude: [] },
  reads: {
    mode: 'annotated',
    allow: [],
    deny: [],
    lifetimeMs: 30_000,
    lifetimeMsByTool: {},
    minLatencyMs: 50,
    callsPerMinute: 60,
    concurrency: 4,
    rules: [],
  },
  servers: {},
  state: { retentionDays: 30, maxBytes: 8 * 2 ** 20 },
};

export function getReadSettings(settings: Settings, server: string): ReadSettings {
  return (Object.hasOwn(settings.servers, server) && settings.servers[server]) || settings.reads;
}

export function getToolLifetimeMs({ lifetimeMs, lifetimeMsByTool }: ReadSettings, tool: string): number {
  return Object.hasOwn(lifetimeMsByTool, tool) ? (lifetimeMsByTool[tool] ?? 0) : lifetimeMs;
}

/** Whether `text` equals one of the patterns, where `*` matches any substring. */
export function matchesAnyPattern(text: string, patterns: readonly string[]): boolean {
  return patterns.some((pattern) => {
    const parts = pattern.split('*').map((part) => RegExp.escape(part));
    return new RegExp(`^${parts.join('.*')}$`, 's').test(text);
  });
}
