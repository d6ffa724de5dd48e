import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { vi } from 'vitest';
import { quoteWord, quoteWords } from '../../src/util/text.ts';
import { createTempDirectory, type Scope } from './files.ts';
import type { Fixture } from './fixture.ts';
import type { Launch } from './session.ts';

/** Starts a session in a private tmux server, which ends with `scope`. */
export function openTerminal(scope: Scope, fixture: Fixture, { argv, env }: Pick<Launch, 'argv' | 'env'>) {
  const variables = Object.entries({ ...env, TERM: 'tmux-256color' }).map(([name, value]) => `${name}=${value}`);
  const command = `cd ${quoteWord(fixture.project)}; env -i ${quoteWords([...variables, ...argv])}`;
  const dir = createTempDirectory(scope, { 'run.sh': `trap : INT; ${command}; echo $? > "$0.code"; read -r _\n` });
  const codeFile = join(dir, 'run.sh.code');
  const runTmux = (...args: string[]) =>
    execFileSync('tmux', ['-u', '-S', join(dir, 'socket'), '-f', '/dev/null', ...args], { encoding: 'utf8' });
  runTmux('new-session', '-d', '-x', '120', '-y', '40', `sh ${join(dir, 'run.sh')}`);
  // A late Ctrl-C may already have ended the server.
  scope.onTestFinished(() => void spawnSync('tmux', ['-S', join(dir, 'socket'), 'kill-server']));

  const captureScreen = () => runTmux('capture-pane', '-p', '-J', '-S', '-200');
  const waitUntil = (condition: () => unknown, description: string) =>
    vi.waitUntil(condition, { timeout: 60_000, interval: 50 }).catch(() => {
      throw new Error(`Still waiting for ${description}:\n${captureScreen()}`);
    });
  return {
    screen: captureScreen,
    waitFor: (pattern: RegExp) => waitUntil(() => pattern.test(captureScreen()), String(pattern)),
    type: (text: string) => void runTmux('send-keys', '-l', text),
    /** Takes tmux key names, such as `Enter`, `Escape` and `C-c`. */
    sendKeys: (...names: string[]) => void runTmux('send-keys', ...names),
    resize: (columns: number, rows: number) => void runTmux('resize-window', '-x', `${columns}`, '-y', `${rows}`),
    /** Resolves with the exit code. */
    async waitForExit(): Promise<number> {
      await waitUntil(() => existsSync(codeFile) && readFileSync(codeFile, 'utf8'), 'the exit');
      return Number(readFileSync(codeFile, 'utf8'));
    },
  };
}
