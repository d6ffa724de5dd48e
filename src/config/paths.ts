import { join, resolve } from 'node:path';
import envPaths from 'env-paths';
import type { Settings } from '../engine/settings.ts';

const paths = envPaths('speculate', { suffix: '' });

export const userConfigFile = process.env.SPECULATE_CONFIG || join(paths.config, 'config.jsonc');

export const defaultStateDir = paths.data;

/** Returns the directory of all data that persists between sessions. */
export function getStateDirectory(settings: Settings): string {
  return resolve(process.env.SPECULATE_STATE_DIR || settings.state.path || defaultStateDir);
}
