import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, utimesSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { parse } from 'smol-toml';
import { openAppServer } from '../../../src/clients/codex/app-server/connection.ts';
import type { ListedHook } from '../../../src/clients/codex/config.ts';
import { getPackagePath } from '../../../src/platform/package-files.ts';
import { claudeBinary } from '../../harness/claude.ts';
import { runSpeculate } from '../../harness/cli.ts';
import { codexBinary } from '../../harness/codex.ts';
import { type Scope, writeFiles } from '../../harness/files.ts';
import { createFixture, type Fixture, readFiles } from '../../harness/fixture.ts';

export const offlineCodexConfig = `analytics.enabled = false
features = { plugins = false, remote_plugin = false, daemon_updates = false }
`;

/**
 * Creates a user whose directory names contain spaces and a quote, and whose config files are symbolic links into a
 * dotfiles directory. Only `clients` are on PATH.
 */
export function createUser(scope: Scope, files: Record<string, string>, clients = ['claude', 'codex']) {
  const fixture = createFixture(scope);
  const [home, dotfiles, bin] = [
    join(fixture.root, "Jo's home"),
    join(fixture.root, 'dot files'),
    join(fixture.root, 'bin'),
  ];
  writeFiles(dotfiles, files);
  for (const dir of [home, bin]) mkdirSync(dir);
  for (const name of Object.keys(files)) {
    mkdirSync(dirname(join(home, name)), { recursive: true });
    symlinkSync(join(dotfiles, name), join(home, name));
  }
  const programs = { claude: claudeBinary, codex: codexBinary, node: process.execPath };
  for (const [name, program] of Object.entries(programs)) {
    if (program && [...clients, 'node'].includes(name)) symlinkSync(program, join(bin, name));
  }
  const env = {
    ...fixture.env,
    HOME: home,
    PATH: [bin, '/usr/bin', '/bin'].join(delimiter),
    SPECULATE_STATE_DIR: join(fixture.root, 'state directory'),
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1',
    DISABLE_TELEMETRY: '1',
    DISABLE_AUTOUPDATER: '1',
  };
  const readFile = (name: string) => readFileSync(join(home, name), 'utf8');
  return {
    fixture: { ...fixture, home, env, state: env.SPECULATE_STATE_DIR },
    dotfiles,
    readFile,
    run: (...args: string[]) => runSpeculate(fixture, args, env),
    editFile: (name: string, transform: (text: string) => string) =>
      writeFiles(home, { [name]: transform(readFile(name)) }),
    // biome-ignore lint/suspicious/noExplicitAny: tests access the parsed TOML like untyped JSON
    readToml: (): any => parse(readFile('.codex/config.toml').trim()),
    /** Ignores the clients' logs and backups. */
    listFilesMentioningSpeculate: () =>
      Object.entries(readFiles(home))
        .filter(([path, text]) => !/backups|\.sqlite|\/tmp\/|\.tmp/.test(path) && /speculate/i.test(path + text))
        .map(([path]) => path),
  };
}

export type User = ReturnType<typeof createUser>;

/** Trusts all hooks, as the user does through /hooks. Returns Codex's warnings about the hooks. */
export async function trustHooks({ project: cwd }: Fixture, env: NodeJS.ProcessEnv): Promise<string[]> {
  const { request, close } = await openAppServer({ binary: codexBinary as string, cwd, env });
  const { data } = await request<{ data: { hooks: ListedHook[]; warnings: string[] }[] }>('hooks/list', {});
  const value = Object.fromEntries(
    data.flatMap(({ hooks }) => hooks).map((hook) => [hook.key, { trusted_hash: hook.currentHash }]),
  );
  await request('config/value/write', { keyPath: 'hooks.state', value, mergeStrategy: 'upsert' }).finally(close);
  return data.flatMap(({ warnings }) => warnings);
}

/** Creates a second installation of the package, which a test may delete. Returns the path of its executable. */
export function copyPackage(dir: string): string {
  for (const name of ['dist', 'shell', 'package.json'])
    cpSync(getPackagePath(name), join(dir, name), { recursive: true });
  symlinkSync(getPackagePath('node_modules'), join(dir, 'node_modules'));
  return join(dir, 'dist/bin/speculate.js');
}

/** Backdates the locks of a killed process, which would otherwise take five seconds to become stale. */
export function expireLocks(home: string): void {
  for (const dir of [home, join(home, '.codex')].filter(existsSync)) {
    for (const name of readdirSync(dir)) if (name.endsWith('.json.lock')) utimesSync(join(dir, name), 0, 0);
  }
}
