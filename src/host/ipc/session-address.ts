import { join } from 'node:path';
import { getStateDirectory } from '../../config/paths.ts';
import type { Settings } from '../../engine/settings.ts';
import { quoteWord } from '../../util/text.ts';

/** Contains each running host's directory, and a symlink to that directory for each name of the session. */
export function getSessionsDirectory(settings: Settings): string {
  return join(getStateDirectory(settings), 'sessions');
}

/** `session` has the form `<client name>-<session id>`. */
export function getSessionPath(settings: Settings, session: string): string {
  return join(getSessionsDirectory(settings), session.replace(/[^\w-]/g, '_'));
}

/**
 * Returns the line for a shell's startup file. `session` is shell text, and may expand a variable. The line does not
 * depend on the installed package, and has no effect unless the pending marker `ticket` exists.
 */
export function formatStartupLine(settings: Settings, session: string): string {
  const dir = `${quoteWord(getSessionsDirectory(settings))}/"${session}"`;
  return `if [ -e ${dir}/ticket ]; then . ${dir}/start.sh; fi\n`;
}
