import { getStateDirectory } from '../config/paths.ts';
import type { Settings } from '../engine/settings.ts';
import { didLastProbeSucceed, recordProbe } from '../store/markers.ts';
import { type BinaryFlags, listBubblewrapPaths } from './flags.ts';

/** Returns `undefined` if this machine can isolate checks. */
export async function getIsolationUnavailableReason(
  settings: Settings,
  flags?: BinaryFlags,
): Promise<string | undefined> {
  if (didLastProbeSucceed(settings)) return undefined;
  const { failure } = await probeIsolation(settings, flags);
  return failure && (failure.detail ?? 'this machine has no isolation');
}

/** Runs the self-tests of the runner back ends, and records the result for later launches. */
export async function probeIsolation(settings: Settings, flags?: BinaryFlags) {
  const { createBackends, selectBackend } = await import('../runner/backends.ts');
  const options = { stateDir: getStateDirectory(settings), bubblewrapPaths: await listBubblewrapPaths(flags) };
  const { backend, failure } = await selectBackend(createBackends(options));
  const isIsolated = backend.capabilities.writes !== 'direct';
  await recordProbe(settings, isIsolated);
  return { capabilities: backend.capabilities, failure: isIsolated ? undefined : failure };
}
