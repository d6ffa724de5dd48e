import { InPlaceBackend } from './in-place/backend.ts';
import { OverlayBackend } from './overlay/backend.ts';
import type { BackendOptions, ProbeFailure, RunnerBackend } from './runner.ts';

/** Every back end, in order of preference. The last is available on every machine. */
const backendClasses = [OverlayBackend, InPlaceBackend];

export interface BackendSelection {
  backend: RunnerBackend;
  /** The probe failure of the preferred back end, if `backend` is a fallback. */
  failure: ProbeFailure | undefined;
}

/** Returns one unprobed instance of every back end, in order of preference. Performs no I/O. */
export function createBackends(options: BackendOptions): RunnerBackend[] {
  return backendClasses.map((Backend) => new Backend(options));
}

/** Probes `backends` in order, and returns the first that works on this machine. */
export async function selectBackend(backends: readonly RunnerBackend[]): Promise<BackendSelection> {
  const failures: ProbeFailure[] = [];
  for (const backend of backends) {
    const failure = await backend.probe();
    if (!failure) return { backend, failure: failures[0] };
    failures.push(failure);
  }
  throw new Error(`None of the ${backends.length} runner back ends is available`);
}
