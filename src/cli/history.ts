// Progress and messages of the commands that read recorded sessions.
import { setFlagsFromString } from 'node:v8';
import yoctoSpinner from 'yocto-spinner';
import type { LoadedSession, SessionReader } from '../replay/history/session-reader.ts';
import { formatBytes, formatCount, formatPercent } from '../util/format.ts';
import { printWarning, sanitizeText } from './output.ts';

/** The interval between progress lines if stderr is not a terminal. */
const logIntervalMs = 5000;

/** Yields the sessions of `reader`. Writes progress, and then any read errors, to stderr. */
export async function* readWithProgress(reader: SessionReader): AsyncGenerator<LoadedSession> {
  // Nearly all of a transcript is short-lived garbage, and by default the heap grows to four times its live size.
  setFlagsFromString('--heap-growing-percent=50');
  const { sources, totalBytes } = reader;
  const formatProgress = () =>
    `Reading ${formatCount(sources.length, 'file')} (${formatBytes(totalBytes)}): ${formatPercent(Math.min(1, reader.bytesRead / (totalBytes || 1)))}`;
  const spinner = process.stderr.isTTY ? yoctoSpinner({ text: formatProgress() }).start() : undefined;
  const showProgress = () =>
    spinner ? Object.assign(spinner, { text: formatProgress() }) : console.error(formatProgress());
  const timer = setInterval(showProgress, spinner ? 100 : logIntervalMs);
  try {
    yield* reader.readSessions();
  } finally {
    clearInterval(timer);
    spinner?.stop();
  }
  for (const message of reader.errors) printWarning(message);
}

export function formatSkippedLines({ skippedLines }: SessionReader): string[] {
  return skippedLines > 0 ? [`Skipped ${formatCount(skippedLines, 'broken or unknown line')}.`] : [];
}

export function formatNoSessions({ roots }: SessionReader): string {
  return ['No sessions with tool calls were found in:', ...roots.map(sanitizeText)].join('\n  ');
}
