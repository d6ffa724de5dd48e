import { join } from 'node:path';
import { getStateDirectory } from '../../../config/paths.ts';
import type { Settings } from '../../../engine/settings.ts';
import { toHashedFileName } from '../../../platform/git.ts';
import { StateFile } from '../../../platform/state-file.ts';
import { withTimeout } from '../../../util/async.ts';

const firstProbeTimeoutMs = 1500;
const maxCachedResults = 500;

export interface CachedProbe<T> {
  /** The cache file in the state directory. */
  fileName: string;
  /** The inputs that the result depends on. Must contain no secret, because an unkeyed hash is stored. */
  key: string;
  run(): Promise<T>;
  /** Used if the first probe times out or fails. */
  fallback: T;
}

/**
 * Returns the result of `probe` from an earlier launch, and refreshes the cache in the background. A launch waits only
 * for a new `key`, and at most `firstProbeTimeoutMs`.
 */
export async function getProbeResult<T>(settings: Settings, probe: CachedProbe<T>): Promise<T> {
  const file = new StateFile<Record<string, T>>(join(getStateDirectory(settings), probe.fileName), 1);
  const key = toHashedFileName(probe.key);
  const cachedResult = await Promise.try(() => file.read()?.[key]).catch(() => undefined);
  const pendingProbe = probe.run().catch(() => undefined);
  const result = cachedResult ?? (await withTimeout(firstProbeTimeoutMs, pendingProbe)) ?? probe.fallback;
  const storeResult = (value: T) =>
    file.update((results) => Object.fromEntries(Object.entries({ ...results, [key]: value }).slice(-maxCachedResults)));
  const refreshCache = async () => {
    if (cachedResult === undefined) await storeResult(result);
    const latestResult = (await pendingProbe) ?? result;
    if (latestResult !== result) await storeResult(latestResult);
  };
  refreshCache().catch(() => {});
  return result;
}
