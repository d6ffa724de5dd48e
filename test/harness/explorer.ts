import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { execa } from 'execa';
import { type Browser, chromium } from 'playwright-core';
import which from 'which';
import { getProgramPath } from '../../src/platform/package-files.ts';
import type { Scope } from './files.ts';

export const chromiumPath = which.sync('chromium', { nothrow: true });

/** Runs `speculate ui` until `scope` ends, and returns the URL that it prints. */
export async function startExplorer(scope: Scope, env: Record<string, string>, ...args: string[]): Promise<string> {
  const child = execa(process.execPath, [getProgramPath('speculate'), 'ui', '--no-open', ...args], {
    env,
    extendEnv: false,
  });
  scope.onTestFinished(() => void child.kill());
  const [url] = await Promise.race([once(createInterface(child.stdout), 'line'), child.then(() => [])]);
  return url;
}

export function launchBrowser(executablePath: string): Promise<Browser> {
  return chromium.launch({ executablePath });
}
