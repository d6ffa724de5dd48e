import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { describe, expect, type TestContext, test } from 'vitest';
import { getProgramPath } from '../../../src/platform/package-files.ts';
import { claudeBinary } from '../../harness/claude.ts';
import { codexBinary } from '../../harness/codex.ts';
import { writeFiles } from '../../harness/files.ts';
import { startMockHttpServer } from '../../harness/mcp-server.ts';
import { requireProgram, requireTool } from '../../harness/requirements.ts';
import { openTerminal } from '../../harness/terminal.ts';
import { createFakeBrowser, startProtectedServer } from '../../mcp/oauth/issuer.ts';
import { createUser, offlineCodexConfig, type User } from './harness.ts';

const codexConfigPath = '.codex/config.toml';

function createCodexUser(context: TestContext, config: string): User {
  requireTool(context, 'codex', codexBinary);
  return createUser(context, { [codexConfigPath]: offlineCodexConfig + config }, ['codex']);
}

/** Starts a saved entry as a client would, and sends it one request. */
function startEntry({ fixture }: User, entry: { command: string; args: string[]; env?: object }, env: object = {}) {
  const input = '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}\n';
  const options = { cwd: fixture.project, env: { ...fixture.env, ...entry.env, ...env }, extendEnv: false, input };
  return execa(entry.command, entry.args, { ...options, reject: false });
}

const createEchoEntry = (text: string) => ({
  command: 'node',
  args: ['-e', 'console.log(JSON.stringify({jsonrpc:"2.0",id:1,result:process.argv.slice(1)}))', text, ''],
});

describe('Codex', () => {
  test('skips each server that cannot be wrapped, with the reason', async (context) => {
    const { url } = await startMockHttpServer(context);
    const user = createCodexUser(
      context,
      `[mcp_servers]
plain = { command = "plain" }
web = { url = "${url}" }
disabled = { command = "x", enabled = false }
shadowed = { command = "x" }
foreign = { command = "toolahead", args = ["--", "x"] }
by_hand = { command = "npx", args = ["speculate", "wrap", "--", "x"] }
remote = { command = "x", environment_id = "box" }
scoped = { url = "${url}", scopes = ["a"] }
`,
    );
    const { project } = user.fixture;
    user.editFile(codexConfigPath, (text) => `${text}[projects."${project}"]\ntrust_level = "trusted"\n`);
    const projectConfig = '[mcp_servers]\nshadowed = { args = ["y"] }\nproject_only = { command = "x" }\n';
    writeFiles(project, { '.codex/config.toml': projectConfig });
    const [text, originalServers] = [user.readFile(codexConfigPath), user.readToml().mcp_servers];
    const { stdout, exitCode } = await user.run('on');
    expect([exitCode, stdout.split('\n')[0]]).toEqual([0, 'Claude Code: not installed, so skipped']);
    expect(Object.fromEntries([...stdout.matchAll(/skipped +(\w+).*?: (.*)/g)].map((match) => match.slice(1)))).toEqual(
      {
        shadowed: `${project}/.codex/config.toml redefines the server`,
        foreign: 'another tool wraps the server',
        by_hand: 'another tool wraps the server',
        remote: 'the server runs on a remote executor',
        scoped: "Codex manages the server's credentials",
        project_only: `the server is defined in ${project}/.codex/config.toml`,
      },
    );
    expect(user.readToml().mcp_servers).toMatchObject({
      ...originalServers,
      plain: { command: '/bin/sh' },
      web: { command: '/bin/sh' },
    });

    writeFiles(project, { '.codex/config.toml': `${projectConfig}web = { url = "${url}" }\n` });
    expect((await user.run('sync')).stdout).toMatch(/restored +the server web/);
    await user.run('off');
    expect(user.readFile(codexConfigPath)).toBe(text);
  });

  test('a wrapped entry keeps its arguments and headers, even after off or without the launcher', async (context) => {
    const web = await startMockHttpServer(context);
    const specialCharacters = `a 'b' "$HOME" \\ *`;
    const user = createCodexUser(
      context,
      `[mcp_servers.local]
command = "node"
args = ${JSON.stringify(createEchoEntry(specialCharacters).args)}
[mcp_servers.web]
url = "${web.url}"
bearer_token_env_var = "TOKEN"
http_headers = { X-Fixed = "\${kept}" }
env_http_headers = { X-Team = "TEAM", X-Unset = "UNSET" }
`,
    );
    await user.run('on');
    const { local, web: remote } = user.readToml().mcp_servers;
    expect(remote.env_vars).toEqual(expect.arrayContaining(['TOKEN', 'TEAM']));
    const expectLocalServerStarts = async () =>
      expect(JSON.parse((await startEntry(user, local)).stdout).result).toEqual([specialCharacters, '']);
    for (const command of ['sync', 'off']) {
      await user.run(command);
      await expectLocalServerStarts();
      expect((await startEntry(user, remote, { TOKEN: 't', TEAM: command })).stdout).toContain('"result"');
      const { headers } = web.requests.findLast(({ method }) => method === 'POST') ?? {};
      expect(headers).toMatchObject({ authorization: 'Bearer t', 'x-team': command, 'x-fixed': `\${kept}` });
      expect(headers).not.toHaveProperty('x-unset');
    }
    rmSync(user.fixture.state, { recursive: true });
    await expectLocalServerStarts();
  });

  test('a protected server is wrapped only while Speculate has credentials for it', async (context) => {
    const { url } = await startProtectedServer(context);
    const user = createCodexUser(context, `[mcp_servers.tracker]\nurl = "${url}"\n`);
    Object.assign(user.fixture.env, { BROWSER: createFakeBrowser(context) });
    expect((await user.run('on')).stdout).toContain('run `speculate auth tracker`');
    expect((await user.run('auth', '--client', 'codex')).stdout).toMatch(/Logged in.*wrapped +the server tracker/s);
    expect((await startEntry(user, user.readToml().mcp_servers.tracker)).stdout).toContain('"result"');
    expect((await user.run('auth', '--forget')).exitCode).toBe(1);
    expect((await user.run('auth', 'tracker', '--forget')).stdout).toMatch(/restored +the server tracker.*Deleted/s);
    await user.run('sync');
    expect(user.readToml().mcp_servers.tracker).toEqual({ url });
  });
});

test('on offers the login in a terminal', async (context) => {
  requireProgram(context, 'tmux');
  const user = createCodexUser(
    context,
    `[mcp_servers.tracker]\nurl = "${(await startProtectedServer(context)).url}"\n`,
  );
  const env = { ...user.fixture.env, BROWSER: createFakeBrowser(context) };
  const terminal = openTerminal(context, user.fixture, {
    argv: [process.execPath, getProgramPath('speculate'), 'on', '--no-checks'],
    env,
  });
  await terminal.waitFor(/Log in to tracker now/);
  terminal.type('y');
  expect([await terminal.waitForExit(), user.readToml().mcp_servers.tracker.command]).toEqual([0, '/bin/sh']);
});

describe('Claude Code', () => {
  test('keeps a copy of a project server only while the server is approved', async (context) => {
    requireTool(context, 'claude', claudeBinary);
    const user = createUser(context, { '.claude.json': '{}' }, ['claude']);
    const { project } = user.fixture;
    const formatProjectConfig = (...names: string[]) =>
      JSON.stringify({ mcpServers: Object.fromEntries(names.map((name) => [name, createEchoEntry(name)])) });
    const approveServers = (...names: string[]) =>
      writeFiles(project, { '.claude/settings.local.json': JSON.stringify({ enabledMcpjsonServers: names }) });
    const readCopies = () => JSON.parse(user.readFile('.claude.json')).projects[project].mcpServers;
    user.editFile('.claude.json', () => JSON.stringify({ projects: { [project]: { hasTrustDialogAccepted: true } } }));
    writeFiles(project, { '.mcp.json': formatProjectConfig('revoked', 'deleted', 'pending') });
    approveServers('revoked', 'deleted');

    expect((await user.run('on', '--wrap')).stdout).toMatch(/pending .*: the server is not approved yet/);
    const { revoked } = readCopies();
    expect(Object.keys(readCopies())).toEqual(['revoked', 'deleted']);
    expect(readFileSync(join(project, '.mcp.json'), 'utf8')).toBe(formatProjectConfig('revoked', 'deleted', 'pending'));
    expect(JSON.parse((await user.run('status', '--json')).stdout).projects).toEqual([project]);
    expect((await startEntry(user, revoked)).stdout).toContain('revoked');

    approveServers('deleted');
    expect(await startEntry(user, revoked)).toMatchObject({ exitCode: 1, stdout: '' });
    expect(Object.keys(readCopies())).toEqual(['deleted']);
    writeFiles(project, { '.mcp.json': formatProjectConfig('pending') });
    await user.run('sync');
    expect(readCopies() ?? {}).toEqual({});
    await user.run('off');
    expect([user.listFilesMentioningSpeculate(), existsSync(join(user.fixture.home, '.claude/settings.json'))]).toEqual(
      [[], false],
    );
  });
});
