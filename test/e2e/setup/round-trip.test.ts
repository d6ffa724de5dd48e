import { existsSync, lstatSync, readlinkSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { getPackagePath } from '../../../src/platform/package-files.ts';
import { quoteWord } from '../../../src/util/text.ts';
import { claudeBinary } from '../../harness/claude.ts';
import { runSpeculate } from '../../harness/cli.ts';
import { codexBinary } from '../../harness/codex.ts';
import { readFiles } from '../../harness/fixture.ts';
import { startMockHttpServer } from '../../harness/mcp-server.ts';
import { requireTool } from '../../harness/requirements.ts';
import { createUser, expireLocks, offlineCodexConfig, trustHooks } from './harness.ts';

const [codexConfigPath, claudeSettingsPath, claudeStatePath] = [
  '.codex/config.toml',
  '.claude/settings.json',
  '.claude.json',
];

async function createConfiguredUser(context: TestContext, encode = (text: string) => text) {
  requireTool(context, 'claude and codex', claudeBinary && codexBinary);
  const { url } = await startMockHttpServer(context);
  const servers = {
    notes: { command: 'node', args: ['my notes.js'], unknown: 1 },
    web: { type: 'http', url: `${url}?key=hunter2`, headers: { Authorization: 'Bearer hunter2' } },
  };
  const files = {
    [codexConfigPath]: encode(`# My config
unknown_key = 1 # kept
${offlineCodexConfig}sandbox_workspace_write = { exclude_slash_tmp = true }

# Notes
[mcp_servers.notes]
command = 'node'   # why node
args = [
  "my notes.js", # the script
]
env = { KEY = "hunter2" }
tools.erase.approval_mode = "prompt"

[mcp_servers."web.app"]
# staging
url = "${url}?key=hunter2" # for now
startup_timeout_sec = 20

[mcp_servers."web.app".http_headers]
Authorization = "Bearer hunter2" # mine

[[hooks.Stop]]
# Rings the bell
hooks = [{ type = "command", command = "true" }]

# The end
`),
    [claudeSettingsPath]: encode(
      '{\n\t"unknown": [1, 2],\n\t"permissions": {"allow": ["Bash", "Bash(mistyped) x"]}\n}',
    ),
    [claudeStatePath]: encode(JSON.stringify({ mcpServers: servers }, null, 2)),
  };
  const user = createUser(context, files);
  const expectRestored = (expectedFiles = files) => {
    expect([user.readFile(codexConfigPath), user.readFile(claudeSettingsPath)]).toEqual([
      expectedFiles[codexConfigPath],
      expectedFiles[claudeSettingsPath],
    ]);
    // Claude Code also stores unrelated state in this file.
    expect(JSON.parse(user.readFile(claudeStatePath).trim()).mcpServers).toEqual(servers);
    expect(Object.keys(files).map((name) => lstatSync(join(user.fixture.home, name)).isSymbolicLink())).not.toContain(
      false,
    );
    expect(user.listFilesMentioningSpeculate()).toEqual([]);
  };
  return { ...user, files, expectRestored };
}

describe('on and off', () => {
  const encoders = {
    plain: (text: string) => text,
    BOM: (text: string) => `\uFEFF${text}`,
    CRLF: (text: string) => text.replaceAll('\n', '\r\n'),
  };
  test.for(['plain', 'CRLF', 'BOM'] as const)('on, on, off restores %s files exactly', async (encoding, context) => {
    const user = await createConfiguredUser(context, encoders[encoding]);
    const firstRun = await user.run('on', '--wrap');
    expect(firstRun.all).toMatch(
      /Claude Code: on.*wrapped +the server web.*Codex: on.*wrapped +the server web.app.*\/hooks/s,
    );
    expect(firstRun.exitCode).toBe(0);
    const [writtenToml, { mcp_servers: servers }] = [user.readFile(codexConfigPath), user.readToml()];
    expect(servers.notes).toMatchObject({ env: { KEY: 'hunter2' }, tools: { erase: { approval_mode: 'prompt' } } });
    expect(writtenToml).toContain('# Rings the bell');
    const commandLines = [servers, JSON.parse(user.readFile(claudeStatePath).trim()).mcpServers]
      .flatMap(Object.values)
      .map(({ args }) => args);
    expect(JSON.stringify([commandLines, readFiles(user.fixture.state), firstRun.all])).not.toContain('hunter2');
    expect(statSync(join(user.fixture.home, '.codex/config.speculate.json')).mode & 0o777).toBe(0o600);

    expect((await user.run('on', '--wrap')).stdout.match(/nothing to change/g)).toHaveLength(2);
    expect(user.readFile(codexConfigPath)).toBe(writtenToml);
    expect(await user.run('off')).toMatchObject({ exitCode: 0, stderr: '' });
    user.expectRestored();
  });

  test('adds hooks to an existing hooks.json without a warning from Codex', async (context) => {
    requireTool(context, 'codex', codexBinary);
    const files = { [codexConfigPath]: offlineCodexConfig, '.codex/hooks.json': '{"hooks": {"Stop": []}}' };
    const user = createUser(context, files, ['codex']);
    await user.run('on');
    expect(await trustHooks(user.fixture, user.fixture.env)).toEqual([]);
    expect((await user.run('status')).stdout).toMatch(/hooks +trusted/);
    await user.run('off');
    expect(Object.keys(files).map(user.readFile)).toEqual(Object.values(files));
  });

  test('a dry run and status change nothing', async (context) => {
    const user = await createConfiguredUser(context);
    expect((await user.run('on', '--dry-run', '--wrap')).stdout).toMatch(/would add.*would wrap/s);
    expect((await user.run('status')).stdout).toMatch(/Claude Code: off.*Codex: off/s);
    user.expectRestored();
  });

  test("off keeps later edits and removes the trust of Speculate's hooks", async (context) => {
    const user = await createConfiguredUser(context);
    await user.run('on');
    const isTrusted = async () =>
      JSON.parse((await user.run('status', '--json')).stdout).clients[1].setup.hooks.trusted;
    expect(await isTrusted()).toBe(false);
    user.editFile(
      codexConfigPath,
      (text) => `${text}\n[[hooks.Stop]]\nhooks = [{ type = "command", command = "later" }]\n`,
    );
    await trustHooks(user.fixture, user.fixture.env);
    expect(await isTrusted()).toBe(true);
    const hashes = Object.entries(user.readToml().hooks.state).filter(([key]) => /stop:[02]/.test(key));
    const editValues = (text: string) => text.replace('= 20', '= 30 # slow').replace('[1, 2]', '[3]');
    user.editFile(codexConfigPath, editValues);
    user.editFile(claudeSettingsPath, (text) => JSON.stringify({ ...JSON.parse(text), model: 'opus' }));

    expect((await user.run('off')).exitCode).toBe(0);
    expect(user.listFilesMentioningSpeculate()).toEqual([]);
    expect(user.readFile(codexConfigPath)).toContain(
      editValues(user.files[codexConfigPath] as string).split('[[hooks')[0],
    );
    expect(user.readToml().hooks.state).toEqual(
      Object.fromEntries(hashes.map(([key, hash]) => [key.replace('stop:2', 'stop:1'), hash])),
    );
    expect(JSON.parse(user.readFile(claudeSettingsPath))).toEqual({
      ...JSON.parse(user.files[claudeSettingsPath] as string),
      model: 'opus',
    });
  });

  test('reports an edited entry as a conflict, and keeps both versions', async (context) => {
    const user = await createConfiguredUser(context);
    await user.run('on', '--wrap');
    for (const file of [codexConfigPath, claudeStatePath])
      user.editFile(file, (text) => text.replace('my notes.js', 'new notes.js'));
    const readEntries = () => [
      user.readToml().mcp_servers.notes,
      JSON.parse(user.readFile(claudeStatePath).trim()).mcpServers.notes,
    ];
    const editedEntries = readEntries();
    for (const command of ['sync', 'status', 'off']) {
      expect((await user.run(command)).stdout.match(/conflict +the server notes/g)).toHaveLength(2);
    }
    expect(readEntries()).toEqual(editedEntries);
    expect(user.readToml().mcp_servers['web.app'].url).toBeDefined();
    expect(user.readFile('.codex/config.speculate.json')).toContain('my notes.js');
    expect((await user.run('off')).exitCode).toBe(1);

    for (const file of [codexConfigPath, claudeStatePath])
      user.editFile(file, (text) => text.replace('new notes.js', 'my notes.js'));
    expect((await user.run('off')).exitCode).toBe(0);
    expect(user.listFilesMentioningSpeculate()).toEqual([]);
  });

  test('reports a renamed entry as a conflict while it references the launcher', async (context) => {
    const user = await createConfiguredUser(context);
    await user.run('on', '--wrap');
    user.editFile(codexConfigPath, (text) => text.replace('mcp_servers.notes', 'mcp_servers.diary'));
    user.editFile(claudeStatePath, (text) => text.replace('"notes":', '"diary":'));
    for (const command of ['sync', 'off', 'off']) {
      expect((await user.run(command)).stdout.match(/conflict +the server notes/g)).toHaveLength(2);
    }
    expect(user.readFile('.codex/config.speculate.json')).toContain('my notes.js');

    for (const file of [codexConfigPath, claudeStatePath])
      user.editFile(file, (text) => text.replace('diary', 'notes'));
    expect((await user.run('off')).exitCode).toBe(0);
    user.expectRestored();
  });

  test('keeps a dangling symbolic link', async (context) => {
    const user = await createConfiguredUser(context);
    const target = join(user.dotfiles, claudeSettingsPath);
    rmSync(target);
    for (const command of ['on', 'off']) expect((await user.run(command, '--client', 'claude')).exitCode).toBe(0);
    expect([readlinkSync(join(user.fixture.home, claudeSettingsPath)), existsSync(target)]).toEqual([target, false]);
  });

  test('off fails without the Codex executable, and completes with --codex-bin', async (context) => {
    const user = await createConfiguredUser(context);
    await user.run('on', '--client', 'codex');
    await trustHooks(user.fixture, user.fixture.env);
    rmSync(join(user.fixture.root, 'bin/codex'));
    expect((await user.run('off')).stdout).toMatch(/failed +Speculate's hooks: .*does not exist.*--codex-bin/);
    expect((await user.run('off', '--codex-bin', codexBinary as string)).exitCode).toBe(0);
    expect(user.listFilesMentioningSpeculate()).toEqual([]);
  });

  test('concurrent syncs wrap a new server once, and never re-enable a client', async (context) => {
    const user = await createConfiguredUser(context);
    await user.run('on', '--client', 'codex');
    const addServer = (text: string) => text.replace('# Notes', '[mcp_servers.added]\ncommand = "added"\n\n# Notes');
    user.editFile(codexConfigPath, addServer);
    const syncs = await Promise.all([user.run('sync'), user.run('sync')]);
    expect(
      syncs
        .map(({ all }) => all)
        .join()
        .match(/wrapped.*/g),
    ).toEqual(['wrapped      the server added']);
    expect(user.readToml().mcp_servers.added.args.slice(3)).toEqual(['stdio', 'server-added', 'added']);
    await Promise.all([user.run('off'), user.run('sync')]);
    expect(await user.run('sync')).toMatchObject({ exitCode: 0, all: '' });
    user.expectRestored({ ...user.files, [codexConfigPath]: addServer(user.files[codexConfigPath] as string) });
  });
});

test.for([
  ['runs', 0, ''],
  ['fails', 1, '&& exit 1'],
] as const)(
  "keeps an edit made to the settings while Claude Code's plugin command %s",
  async ([, exitCode, exitCommand], context) => {
    const user = await createConfiguredUser(context);
    const shim = join(user.fixture.root, 'bin/claude');
    const edit = `text=$(sed 's/"Bash"/"Read"/' ~/${claudeSettingsPath}) && echo "$text" > ~/${claudeSettingsPath}`;
    rmSync(shim);
    writeFileSync(
      shim,
      `#!/bin/sh\n[ "$2" = install ] && ${edit} ${exitCommand}\nexec ${quoteWord(claudeBinary as string)} "$@"\n`,
      {
        mode: 0o755,
      },
    );
    for (const command of ['on', 'off']) {
      expect((await user.run(command, '--client', 'claude')).exitCode).toBe(command === 'on' ? exitCode : 0);
      expect(JSON.parse(user.readFile(claudeSettingsPath)).permissions.allow).toEqual(['Read', 'Bash(mistyped) x']);
    }
    expect(user.listFilesMentioningSpeculate()).toEqual([]);
  },
);

describe("a kill just after Claude Code's plugin command", () => {
  async function killAfterPluginInstall(context: TestContext) {
    const user = await createConfiguredUser(context);
    const shim = join(user.fixture.root, 'bin/claude');
    rmSync(shim);
    const kill = '[ "$1 $2" = "$KILL_AFTER" ] && kill -9 $PPID';
    writeFileSync(shim, `#!/bin/sh\n${quoteWord(claudeBinary as string)} "$@" || exit\n${kill}\nexit 0\n`, {
      mode: 0o755,
    });
    await runSpeculate(user.fixture, ['on', '--client', 'claude'], { KILL_AFTER: 'plugin install' });
    expireLocks(user.fixture.home);
    expect(user.readFile(claudeSettingsPath)).not.toContain('mistyped');
    return user;
  }

  test.for(['on', 'sync', 'off'])('is recovered by %s', async (command, context) => {
    const user = await killAfterPluginInstall(context);
    expect(await user.run(command, '--client', 'claude')).toMatchObject({ exitCode: 0 });
    expect(user.readFile(claudeSettingsPath)).toContain('\t"unknown": [1, 2],');
    await user.run('off');
    user.expectRestored();
  });

  test("is recovered without reverting the user's later edits", async (context) => {
    const user = await killAfterPluginInstall(context);
    user.editFile(claudeSettingsPath, (text) => text.replace('"Bash"', '"Read"').replace('{', '{"model": "opus",'));
    await user.run('off');
    const permissions = { allow: ['Read', 'Bash(mistyped) x'] };
    expect(JSON.parse(user.readFile(claudeSettingsPath))).toEqual({ unknown: [1, 2], model: 'opus', permissions });
  });
});

// Testing every kill point takes about a minute, so the default is every fifth.
const killStride = process.env.EVERY_KILL ? 1 : 5;

describe.for(['claude', 'codex'])('%s', (client) => {
  test.for(['on', 'off'])('a kill during %s is undone by off', { timeout: 600_000 }, async (command, context) => {
    const user = await createConfiguredUser(context);
    const createArgs = (name: string) => [name, '--client', client, ...(name === 'on' ? ['--wrap'] : [])];
    const preload = `--require ${JSON.stringify(getPackagePath('test/e2e/setup/kill.cjs'))}`;
    const recordPath = join(
      user.fixture.home,
      client === 'codex' ? '.codex/config.speculate.json' : '.claude.speculate.json',
    );
    let killCount = 0;
    for (let killPoint = Math.ceil(killStride / 2); ; killPoint += killStride, killCount++) {
      // Installed files are not rewritten, which would shift the kill points.
      rmSync(join(user.fixture.state, 'installed'), { recursive: true, force: true });
      if (command === 'off') await user.run(...createArgs('on'));
      const { signal } = await runSpeculate(user.fixture, createArgs(command), {
        NODE_OPTIONS: preload,
        KILL_AT: `${killPoint}`,
      });
      expireLocks(user.fixture.home);
      expect(await user.run(...createArgs('off'))).toMatchObject({ exitCode: 0 });
      user.expectRestored();
      expect(existsSync(`${recordPath}.lock`)).toBe(false);
      if (!signal) break;
    }
    expect(killCount).toBeGreaterThan(1);
  });
});
