import { homedir } from 'node:os';
import { join, resolve } from 'node:path';

/** Every process loads this module with the client's definition, so the module imports no library. */
export function getCodexHome(): string {
  return resolve(process.env.CODEX_HOME || join(homedir(), '.codex'));
}
