import { spawnSync } from 'cross-spawn';
import type { EffectiveSettings } from '../settings.ts';
import type { ClaudeArguments } from './arguments.ts';

/** The first release with `$.process.open`, which starts the sidecar. */
const minModVersion = '2.1.336';

export function getHooksUnavailableReason({
  disableAllHooks,
  allowManagedHooksOnly,
}: EffectiveSettings): string | undefined {
  if (disableAllHooks) return 'disableAllHooks is set';
  return allowManagedHooksOnly ? 'only managed hooks are allowed' : undefined;
}

export function getPluginsUnavailableReason({ options }: ClaudeArguments): string | undefined {
  const variablesByFlag = { bare: 'CLAUDE_CODE_SIMPLE', 'safe-mode': 'CLAUDE_CODE_SAFE_MODE' };
  for (const [flag, variable] of Object.entries(variablesByFlag)) {
    if (options[flag]) return `--${flag} is given`;
    if (/^(1|true|yes|on)$/i.test(process.env[variable] ?? '')) return `${variable} is set`;
  }
  const remoteOption = ['cloud', 'desktop'].find((name) => options[name]);
  return remoteOption && `--${remoteOption} is given`;
}

/** Runs a command that starts no session, to detect a policy that is in no readable file, such as an MDM profile. */
export function isSideloadRejected(binary: string, pluginDir: string): boolean {
  const args = [`--plugin-dir=${pluginDir}`, 'plugin', 'list'];
  const { status, stderr } = spawnSync(binary, args, { encoding: 'utf8', timeout: 10_000 });
  return status === 1 && stderr.includes('disableSideloadFlags');
}

export function getModsUnavailableReason(binary: string, settings: EffectiveSettings): string | undefined {
  const policyReason = settings.allowManagedModsOnly
    ? 'only managed mods are allowed'
    : getHooksUnavailableReason(settings);
  if (policyReason) return policyReason;
  const { stdout } = spawnSync(binary, ['--version'], { encoding: 'utf8', timeout: 10_000 });
  const version = stdout?.match(/\d+\.\d+\.\d+/)?.[0];
  const isTooOld = version && version.localeCompare(minModVersion, 'en', { numeric: true }) < 0;
  return isTooOld ? `Claude Code ${version} is older than ${minModVersion}` : undefined;
}
