import { clients } from '../../clients/registry.ts';
import { loadSettings } from '../../config/config.ts';
import { getStateDirectory } from '../../config/paths.ts';
import type { TraceEntry } from '../../engine/decisions.ts';
import type { Settings } from '../../engine/settings.ts';
import { serveExplorer } from '../../explorer/server.ts';
import { createStoredSource, ReplaySource, type SessionSource } from '../../explorer/sources.ts';
import { estimateSavings } from '../../replay/estimate.ts';
import { SessionReader } from '../../replay/history/session-reader.ts';
import { readWithProgress } from '../history.ts';

interface UiFlags {
  open: boolean;
  port?: number;
  replay?: string[] | true;
  config?: string;
}

export async function runUi({ open, port, replay, config }: UiFlags): Promise<void> {
  const settings = await loadSettings(config);
  const source = replay
    ? await createReplaySource(replay === true ? [] : replay, settings)
    : createStoredSource(getStateDirectory(settings));
  await openExplorer(source, { open, port });
}

/** Serves `source` until the process exits. The page opens at `options.session`, or else at the overview. */
export async function openExplorer(
  source: SessionSource,
  options: Pick<UiFlags, 'open' | 'port'> & { session?: string },
): Promise<void> {
  const { url, launchUrl } = await serveExplorer(source, options.port);
  const fragment = options.session ? `#${options.session}` : '';
  console.log(url + fragment);
  console.error('The explorer is at this URL, for this machine only. Ctrl-C stops it.');
  if (!options.open) return;
  const { default: openUrl } = await import('open');
  await openUrl(launchUrl + fragment).catch(() => console.error('No browser could be started. Open the URL yourself.'));
}

async function createReplaySource(files: readonly string[], settings: Settings): Promise<SessionSource> {
  const source = new ReplaySource();
  const entries: TraceEntry[] = [];
  await estimateSavings(readWithProgress(new SessionReader(files, clients)), {
    settings,
    record: (entry) => entries.push(entry),
    onSession: ({ agent, workspace }) => source.addSession(agent, workspace, entries.splice(0)),
  });
  return source;
}
