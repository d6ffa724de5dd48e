import type { ReadMode, Settings } from '../engine/settings.ts';

/** The options of `speculate on`. Programs that a client starts receive them as flags, which override the config file. */
export interface InstallOptions {
  mode?: ReadMode;
  observe: 'hooks' | 'off';
  checks: boolean;
}

/** The `parseArgs` options of `OverrideFlags`. */
export const overrideOptions = {
  mode: { type: 'string' },
  observe: { type: 'string' },
  'no-checks': { type: 'boolean' },
} as const;

export interface OverrideFlags {
  mode?: string;
  observe?: string;
  'no-checks'?: boolean;
}

export function toOverrideFlags({ mode, observe, checks }: InstallOptions): string[] {
  return [`--observe=${observe}`, ...(mode ? [`--mode=${mode}`] : []), ...(checks ? [] : ['--no-checks'])];
}

/** A server's explicit `mode` in the config file takes precedence over `flags.mode`, unless that is `off`. */
export function applyOverrides(settings: Settings, flags: OverrideFlags): Settings {
  const mode = flags.mode as ReadMode | undefined;
  const applyMode = (reads: Settings['reads']) =>
    mode && (mode === 'off' || reads.mode === settings.reads.mode) ? { ...reads, mode } : reads;
  return {
    ...settings,
    checks: { ...settings.checks, enabled: settings.checks.enabled && !flags['no-checks'] && flags.observe !== 'off' },
    reads: applyMode(settings.reads),
    servers: Object.fromEntries(Object.entries(settings.servers).map(([name, reads]) => [name, applyMode(reads)])),
  };
}
