import { getErrorMessage } from '../../util/errors.ts';
import type { ActiveRun, CheckSpec, ProbeFailure, RunnerBackend } from '../runner.ts';
import type { OverlayOptions, RunStarter } from './probe.ts';

/** Runs checks in a bubblewrap sandbox, buffers their writes in overlayfs, and records their read sets. */
export class OverlayBackend implements RunnerBackend {
  readonly capabilities = { writes: 'buffered', validation: 'read-set' } as const;
  readonly supportsLaunch = false;
  readonly #options: OverlayOptions;
  #startRun: RunStarter | undefined;

  constructor(options: OverlayOptions) {
    this.#options = options;
  }

  async probe(): Promise<ProbeFailure | undefined> {
    const reason = 'unavailable';
    if (process.platform !== 'linux' || !['x64', 'arm64'].includes(process.arch)) {
      return { reason, cause: 'platform', detail: 'isolated runs need Linux on x64 or arm64' };
    }
    // Imported lazily, because the module binds C functions that only Linux has.
    const result = await import('./probe.ts').then(
      ({ probeLaunchers }) =>
        probeLaunchers(this.#options).catch(
          (error): ProbeFailure => ({ reason, cause: 'other', detail: getErrorMessage(error) }),
        ),
      (error): ProbeFailure => ({ reason, cause: 'tap', detail: getErrorMessage(error) }),
    );
    if ('reason' in result) return result;
    this.#startRun = result;
    return undefined;
  }

  start(spec: CheckSpec, signal: AbortSignal): ActiveRun {
    if (!this.#startRun) throw new Error('The overlay back end was started without a successful probe');
    return this.#startRun(spec, signal);
  }
}
