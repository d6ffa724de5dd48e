import { clients } from '../../clients/registry.ts';
import { loadSettings } from '../../config/config.ts';
import { learnFromSessions } from '../../replay/history/learn.ts';
import { SessionReader } from '../../replay/history/session-reader.ts';
import { formatCount } from '../../util/format.ts';
import { formatNoSessions, formatSkippedLines, readWithProgress } from '../history.ts';
import { formatTable, printJson } from '../output.ts';

export async function runLearn(files: string[], flags: { json?: boolean; config?: string }): Promise<void> {
  const reader = new SessionReader(files, clients);
  const result = await learnFromSessions(readWithProgress(reader), await loadSettings(flags.config));
  const { projects, sessions, alreadyLearned } = result;
  if (flags.json) return printJson({ ...result, skippedLines: reader.skippedLines });

  const rows = projects.map((project) => [project.workspace, project.sessions, project.checks, project.reads]);
  const skipNote =
    alreadyLearned > 0 ? ` Skipped ${formatCount(alreadyLearned, 'session')} that had been learned before.` : '';
  const lines = [
    ...(rows.length > 0 ? [formatTable(['Project', 'Sessions', 'Checks', 'Reads'], rows), ''] : []),
    sessions + alreadyLearned > 0
      ? `Learned from ${formatCount(sessions, 'new session')}.${skipNote}`
      : formatNoSessions(reader),
    ...formatSkippedLines(reader),
    ...(sessions > 0 ? ['History never counts as permission. `speculate memory` shows what is stored.'] : []),
  ];
  console.log(lines.join('\n'));
}
