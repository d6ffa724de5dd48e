// Computes every reported figure from the records, and from nothing else.
import { isDeepStrictEqual } from 'node:util';
import { arms, type CallRecord, type Records, type SessionRecord } from './records.ts';
import { formatPercent, formatTable, sum } from './statistics.ts';

/** A session and the plain session of the same script. */
interface Pair {
  session: SessionRecord;
  plain: SessionRecord;
}

/** Removes timings and the tools' cache notices, and nothing else. */
export function normalizeOutput(output: string): string {
  return output
    .replace(/^ +(Compiling|Checking) \S+ v\d.*\n?/gm, '')
    .replace(/^( *(Start at|Duration)) .*$/gm, '$1 TIME')
    .replace(/\(cached\)|\b(\d+m )?\d+(\.\d+)? ?m?s\b( \(\d+:\d\d:\d\d\))?/g, 'TIME')
    .trim();
}

/** Names each call, exit code list and file that differs between the sessions of a pair. */
export function listDifferences({ session, plain }: Pair): string[] {
  const getResult = (call?: CallRecord) => call && [call.failed, normalizeOutput(call.output)];
  const calls = session.calls.flatMap((call, index) =>
    isDeepStrictEqual(getResult(call), getResult(plain.calls[index])) ? [] : `result of call ${index}`,
  );
  const exitCodes = isDeepStrictEqual(session.exitCodes, plain.exitCodes) ? [] : ['exit codes'];
  const paths = Object.keys({ ...session.files, ...plain.files });
  return [...calls, ...exitCodes, ...paths.filter((path) => session.files[path] !== plain.files[path])];
}

/** Sessions without a plain counterpart have no baseline, and are left out. */
export function listPairs(sessions: readonly SessionRecord[]): Pair[] {
  const getKey = ({ project, client, sessionIndex }: SessionRecord) => `${project} ${client} ${sessionIndex}`;
  return sessions.flatMap((session) => {
    const plain = sessions.find((other) => other.arm === 'plain' && getKey(other) === getKey(session));
    return plain ? { session, plain } : [];
  });
}

export function formatReport(records: Records): string {
  const { sessions, errors, seed, commit, machine, calibrations } = records;
  const pairs = listPairs(sessions);
  const rows = [...Map.groupBy(sessions, ({ client }) => client)].flatMap(([client, clientSessions]) =>
    [...Map.groupBy(clientSessions, ({ project }) => project), ['overall', clientSessions] as const].flatMap(
      ([project, group]) =>
        arms.flatMap((arm) => {
          const armSessions = group.filter((session) => session.arm === arm);
          const armPairs = pairs.filter(({ session }) => arm !== 'plain' && armSessions.includes(session));
          return armSessions.length > 0 ? [[client, project, arm, ...formatFigures(armSessions, armPairs)]] : [];
        }),
    ),
  );
  const costs = Object.entries(calibrations).map(([project, { checks }]) => {
    const entries = Object.entries(checks).map(([kind, { cpuMs }]) => `${kind} ${formatSeconds(cpuMs)}`);
    return `CPU time after one edit, ${project}: ${entries.join(', ')}.`;
  });
  const differences = pairs.flatMap((pair) => {
    const { client, project, sessionIndex, arm } = pair.session;
    return listDifferences(pair).map((name) => `Differs in ${client} ${project} ${sessionIndex} ${arm}: ${name}`);
  });
  const header = [
    ...['Client', 'Project', 'Arm', 'Check wait', 'Task time', 'Worst slowdown', 'Wasted CPU', 'Extra CPU'],
    ...['Differing', 'Wait saved', '`stats` claimed', 'Served', 'Miss reasons'],
  ];
  return [
    `${sessions.length} sessions, seed ${seed}, commit ${commit}, ${machine}.`,
    ...costs,
    '',
    formatTable(header, rows),
    '',
    ...differences,
    ...errors,
  ].join('\n');
}

function formatFigures(sessions: readonly SessionRecord[], pairs: readonly Pair[]): string[] {
  const getCheckWaitMs = ({ calls }: SessionRecord) =>
    sum(calls, ({ checkCount, waitMs }) => (checkCount ? waitMs : 0));
  const sumIncrease = (getMs: (session: SessionRecord) => number) =>
    sum(pairs, ({ session, plain }) => getMs(session) - getMs(plain));
  const formatTotal = (getMs: (session: SessionRecord) => number) => {
    const change = sumIncrease(getMs) / sum(pairs, ({ plain }) => getMs(plain));
    return (
      formatSeconds(sum(sessions, getMs)) +
      (pairs.length > 0 ? ` (${change > 0 ? '+' : ''}${formatPercent(change)})` : '')
    );
  };
  const slowdownsMs = pairs.flatMap(({ session, plain }) =>
    session.calls.map(({ waitMs }, index) => waitMs - (plain.calls[index]?.waitMs ?? 0)),
  );
  const stats = sessions.flatMap((session) => session.stats ?? []);
  const missReasons = Map.groupBy(
    stats.flatMap((entry) => Object.entries(entry.missReasons)),
    ([reason]) => reason,
  );
  const checkCount = sum(sessions, ({ calls }) => sum(calls, (call) => call.checkCount));
  const ifPaired = (text: string) => (pairs.length > 0 ? text : '');
  const ifSpeculative = (text: string) => (stats.length > 0 ? text : '');
  return [
    formatTotal(getCheckWaitMs),
    formatTotal(({ taskMs }) => taskMs),
    ifPaired(formatSeconds(Math.max(0, ...slowdownsMs))),
    ifSpeculative(formatSeconds(sum(stats, ({ wastedCpuMs }) => wastedCpuMs))),
    ifPaired(formatSeconds(sumIncrease(({ machineCpuMs }) => machineCpuMs))),
    ifPaired(String(pairs.flatMap(listDifferences).length)),
    ifPaired(formatSeconds(-sumIncrease(getCheckWaitMs))),
    ifSpeculative(formatSeconds(sum(stats, ({ savedMs }) => savedMs))),
    ifSpeculative(`${sum(stats, ({ servedCount }) => servedCount)} of ${checkCount}`),
    [...missReasons].map(([reason, entries]) => `${reason} ${sum(entries, ([, count]) => count)}`).join(', '),
  ];
}

function formatSeconds(ms: number): string {
  return `${(ms / 1000).toFixed(1)} s`;
}
