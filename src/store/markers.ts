import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { getStateDirectory } from '../config/paths.ts';
import type { Settings } from '../engine/settings.ts';
import { createPrivateDirectory } from '../platform/files.ts';
import { StateFile } from '../platform/state-file.ts';

const generationFileName = 'cleared.json';

/**
 * Detects a `memory clear` since construction. A clear advances the generation before any deletion, and a writer tests
 * `isStale` after creating a file or beginning a transaction, so one of the two always observes the other.
 */
export class ClearGeneration {
  readonly #path: string;
  readonly #initialValue: string | undefined;

  /** Construct this before loading or recording anything. */
  constructor(stateDir: string) {
    this.#path = join(stateDir, generationFileName);
    this.#initialValue = this.#readValue();
  }

  get isStale(): boolean {
    return this.#readValue() !== this.#initialValue;
  }

  #readValue(): string | undefined {
    try {
      return readFileSync(this.#path, 'utf8');
    } catch {
      return undefined;
    }
  }
}

export function advanceClearGeneration(stateDir: string): void {
  const content = JSON.stringify({ version: 1, data: crypto.randomUUID() });
  writeFileSync(join(createPrivateDirectory(stateDir), generationFileName), content, { mode: 0o600 });
}

/** Whether the last isolation probe succeeded. A launch uses this result instead of waiting; a host always probes. */
export function didLastProbeSucceed(settings: Settings): boolean {
  try {
    return getProbeFile(settings).read()?.isolates === true;
  } catch {
    return false;
  }
}

export async function recordProbe(settings: Settings, canIsolate: boolean): Promise<void> {
  if (canIsolate === didLastProbeSucceed(settings)) return;
  await getProbeFile(settings)
    .update(() => ({ isolates: canIsolate }))
    .catch(() => {});
}

function getProbeFile(settings: Settings): StateFile<{ isolates: boolean }> {
  return new StateFile(join(getStateDirectory(settings), 'probe.json'), 1);
}
