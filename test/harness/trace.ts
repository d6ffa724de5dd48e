import { setTimeout } from 'node:timers/promises';
import type { Counters } from '../../src/stats/summary.ts';
import type { StoredEntry } from '../../src/stats/trace-format.ts';
import { listTraceFiles, readTraceEntries, readTraceHeader } from '../../src/stats/trace-store.ts';
import type { Fixture } from './fixture.ts';
import type { Session } from './session.ts';

/** Returns every trace entry of `fixture`, oldest session first. */
export function readTrace(fixture: Pick<Fixture, 'state'>): StoredEntry[] {
  return listTraceFiles(fixture.state)
    .toReversed()
    .flatMap(({ path }) => readTraceEntries(path).entries);
}

/** Returns the pid of the host of the latest session. */
export function findHostPid(fixture: Fixture): number {
  return readTraceHeader(listTraceFiles(fixture.state)[0]?.path ?? '')?.pid as number;
}

/** Returns the jobs of the latest session that have been neither served nor discarded. */
export function listLiveJobs(fixture: Fixture): { job: number; ready: boolean }[] {
  const [latest] = listTraceFiles(fixture.state);
  const jobs = new Map<number, boolean>();
  for (const entry of latest ? readTraceEntries(latest.path).entries : []) {
    if (entry.type === 'launch' || entry.type === 'ready') jobs.set(entry.job, entry.type === 'ready');
    else if ('job' in entry) jobs.delete(entry.job);
  }
  return [...jobs].map(([job, ready]) => ({ job, ready }));
}

/** Formats the last entries of the trace, for an error message. */
export function formatTrace(fixture: Fixture): string {
  return readTrace(fixture)
    .slice(-16)
    .map((entry) => JSON.stringify(entry))
    .join('\n');
}

/** Resolves once `condition` is true. The timeout error includes the trace. */
export async function waitUntil(fixture: Fixture, condition: () => unknown): Promise<void> {
  // Benchmarks also call this function, so it cannot use `vi.waitUntil`.
  for (const deadline = performance.now() + 30_000; !condition(); await setTimeout(10)) {
    if (performance.now() > deadline) throw new Error(`Still waiting for ${condition}\n${formatTrace(fixture)}`);
  }
}

/** Resolves once `count` jobs that started after the last edit or write are ready. */
export function waitUntilReady(fixture: Fixture, count = 1): Promise<void> {
  return waitUntil(fixture, () => {
    const trace = readTrace(fixture);
    const entriesSinceReset = trace.slice(trace.findLastIndex(({ type }) => type === 'reset') + 1);
    const launchedJobIds = new Set(entriesSinceReset.flatMap((entry) => (entry.type === 'launch' ? entry.job : [])));
    return listLiveJobs(fixture).filter(({ job, ready }) => ready && launchedJobIds.has(job)).length >= count;
  });
}

export function parseReport({ report }: Session): Counters & { observe: { requested: string; active: string | null } } {
  return JSON.parse(report ?? '');
}

/** Returns `hit`, `join` or the miss reason for each check or read. */
export function listLookupResults(fixture: Fixture): string[] {
  return readTrace(fixture).flatMap((entry) => {
    if (entry.type === 'miss') return [entry.reason, entry.detail ?? []].flat().join(': ');
    return entry.type === 'hit' || entry.type === 'join' ? entry.type : [];
  });
}
