// No command prints predictions from the stored model state, so this module calls the store directly.
import { Replay } from '../../../src/replay/replay.ts';
import type { TraceSession } from '../../../src/replay/trace-format.ts';
import { ModelStore } from '../../../src/store/model-store.ts';
import { createSettings } from '../../harness/recorded-session.ts';

/** Replays `session` on the model state in `stateDirectory`, decayed to the epoch time `nowMs`. Saves nothing. */
export function predictSession(stateDirectory: string, session: TraceSession, nowMs: number) {
  const settings = createSettings(stateDirectory);
  const store = new ModelStore(settings, () => nowMs);
  const predictions: { at: number; name: string; probability: number }[] = [];
  const replay = new Replay({
    settings,
    getWorkspaceState: (workspace) => store.getWorkspaceState(workspace),
    getServerState: (identity) => store.getServerState(identity),
    record(entry) {
      if (entry.type !== 'guess') return;
      const name = entry.work.kind === 'check' ? entry.work.text : entry.work.tool;
      predictions.push({ at: entry.at, name, probability: Number(entry.probability.toFixed(6)) });
    },
  });
  return { decisions: replay.simulate(session).jobs, predictions };
}
