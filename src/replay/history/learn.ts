import { join } from 'node:path';
import { getStateDirectory } from '../../config/paths.ts';
import type { Settings } from '../../engine/settings.ts';
import { toHashedFileName } from '../../platform/git.ts';
import { withLock } from '../../platform/state-file.ts';
import { type ModelState, wasObservedLive } from '../../predict/model-state.ts';
import { ModelStore } from '../../store/model-store.ts';
import { UserError } from '../../util/errors.ts';
import { createLocalProjectOptions } from '../estimate.ts';
import { Replay } from '../replay.ts';
import type { TraceSession } from '../trace-format.ts';
import type { LoadedSession } from './session-reader.ts';

export interface LearnSummary {
  /** The sessions with new events, by workspace. */
  projects: { workspace: string; sessions: number; checks: number; reads: number }[];
  sessions: number;
  alreadyLearned: number;
}

/** Trains the stored model on each of `sessions` once. Writes no grant, because history permits nothing. */
export function learnFromSessions(sessions: AsyncIterable<LoadedSession>, settings: Settings): Promise<LearnSummary> {
  return withLock(join(getStateDirectory(settings), 'learn'), async () => {
    const store = new ModelStore(settings);
    const replay = new Replay({
      settings,
      ...createLocalProjectOptions(settings),
      getWorkspaceState: (workspace) => store.getWorkspaceState(workspace),
      getServerState: (name) => store.getServerState(name),
    });
    const projects = new Map<string, LearnSummary['projects'][number]>();
    const counts = { sessions: 0, alreadyLearned: 0 };
    for await (const { session } of sessions) {
      const workspace = session.workspace ?? '';
      const events = takeNewEvents(session, store.getWorkspaceState(workspace));
      counts[events.length > 0 ? 'sessions' : 'alreadyLearned']++;
      if (events.length === 0) continue;
      const project = projects.getOrInsertComputed(workspace, () => ({ workspace, sessions: 0, checks: 0, reads: 0 }));
      project.sessions++;
      for (const { operation } of replay.simulate({ ...session, workspace, events }).waits)
        project[`${operation.kind}s`]++;
    }
    await store.save();
    if (store.errors.size > 0) throw new UserError([...store.errors].join('\n'));
    return { ...counts, projects: [...projects.values()] };
  });
}

/**
 * Returns the events that `modelState` has not imported, and marks them as imported. Markers are rows of the model
 * state, and share its saving, clearing and eviction. Row values decay, so the event count is in the key.
 */
function takeNewEvents({ id, startedAt, events }: TraceSession, modelState: ModelState): TraceSession['events'] {
  const sessionKey = toHashedFileName(`${id} ${startedAt}`);
  const getMarkerKey = (count: number) => `imported ${sessionKey} ${count}`;
  let importedCount = events.length;
  while (importedCount > 0 && !modelState.get(getMarkerKey(importedCount))) importedCount--;
  // `add` also updates the timestamp of an existing row.
  modelState.add(getMarkerKey(events.length), [1]);
  const newEvents = events.slice(importedCount);
  const callTimes = newEvents.flatMap(({ type, at }) => (type === 'call' && startedAt ? startedAt + (at ?? 0) : []));
  return wasObservedLive(modelState, callTimes) ? [] : newEvents;
}
