// Restores test/fixtures/v1 into a temporary directory. The README there describes the files.
import { createHash } from 'node:crypto';
import { cpSync, readdirSync, readFileSync, rmSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import { buildSync } from 'esbuild';
import { quoteWords } from '../../../src/util/text.ts';
import { type Scope, writeFiles } from '../../harness/files.ts';
import { createFixture, type Fixture, readFiles } from '../../harness/fixture.ts';
import { createMockServer } from '../../harness/mcp-server.ts';

export const fixtureDirectory = resolve(import.meta.dirname, '../../fixtures/v1');
/** The epoch time at which the outputs were recorded. */
export const recordedAtMs = Date.parse('2027-01-08T11:48:40Z');

const recordedRoot = '/srv/example';
const recordedLoginOrigin = 'http://127.0.0.1:34357';

export function readFixture(name: string): string {
  return readFileSync(join(fixtureDirectory, name), 'utf8');
}

/** Version 1 names a state file by this hash of its workspace path or server URL. */
function hashFileName(key: string): string {
  return createHash('sha256').update(key).digest('hex').slice(0, 16);
}

/** Replaces the recorded paths in `text`, and the file names derived from them, with those of `fixture`. */
export function relocatePaths(text: string, fixture: Fixture): string {
  const replacements = new Map([
    [recordedRoot, fixture.root],
    ['/opt/speculate', resolve(import.meta.dirname, '../../..')],
    ['/usr/local/bin/node', process.execPath],
    ...['project', 'library'].map(
      (name) => [hashFileName(join(recordedRoot, name)), hashFileName(join(fixture.root, name))] as const,
    ),
  ]);
  const pattern = new RegExp([...replacements.keys()].join('|'), 'g');
  return text.replace(pattern, (match) => replacements.get(match) as string);
}

/** Copies the fixture directory `name` to `destination`, with relocated file names and contents. */
function restoreDirectory(name: string, destination: string, fixture: Fixture): void {
  for (const [path, text] of Object.entries(readFiles(join(fixtureDirectory, name)))) {
    writeFiles(destination, { [relocatePaths(path, fixture)]: relocatePaths(text, fixture) });
  }
}

/** Adds the age of the fixture to every model timestamp, so that decay and retention do not depend on the date. */
function shiftModelTimestamps(directory: string): void {
  const offsetMs = Date.now() - recordedAtMs;
  for (const [name, text] of Object.entries(readFiles(directory))) {
    const file = JSON.parse(text);
    file.data.savedAt += offsetMs;
    for (const [, row] of file.data.rows) row[0] += offsetMs;
    writeFileSync(join(directory, name), JSON.stringify(file));
  }
}

/** Creates a fixture with the version 1 project and state, and the MCP server `tracker-mcp` on PATH. */
export function restoreState(scope: Scope) {
  const fixture = createFixture(scope);
  restoreDirectory('project', fixture.project, fixture);
  for (const name of ['consent', 'installed', 'learning', 'traces']) {
    restoreDirectory(`state/${name}`, join(fixture.state, name), fixture);
  }
  restoreDirectory('home/.config', join(fixture.home, '.config'), fixture);
  // Usage files contain byte offsets and gzip data, so their workspace paths stay as recorded.
  for (const name of ['usage', 'cleared.json', 'probe.json']) {
    cpSync(join(fixtureDirectory, 'state', name), join(fixture.state, name), { recursive: true });
  }
  shiftModelTimestamps(join(fixture.state, 'learning'));
  // Traces are ordered by modification time, which git does not preserve.
  for (const [index, name] of readdirSync(join(fixture.state, 'traces')).sort().entries()) {
    const modifiedAt = new Date(statSync(fixture.state).mtimeMs - 60_000 + index * 1000);
    utimesSync(join(fixture.state, 'traces', name), modifiedAt, modifiedAt);
  }
  const tracker = createMockServer(scope, { latencyMs: 150, itemCount: 2 });
  writeFiles(fixture.root, {
    'bin/tracker-mcp': `#!/bin/sh\nexec ${quoteWords(tracker.command)}\n`,
    'sessions.jsonl': relocatePaths(readFixture('sessions.jsonl'), fixture),
  });
  Object.assign(fixture.env, { PATH: [join(fixture.root, 'bin'), fixture.env.PATH].join(delimiter), TZ: 'UTC' });
  return { fixture, tracker };
}

/** Replaces the usage files with one log of the January records, relocated to `fixture` and shifted to the current time. */
export function restoreRecentUsage(fixture: Fixture): void {
  const offsetMs = Date.now() - recordedAtMs;
  const log = ['04', '05', '08'].map((day) => readFixture(`state/usage/2027-01-${day}.jsonl`)).join('');
  const shiftedLog = log.replace(/(?<="at":)\d+/g, (timestamp) => String(Number(timestamp) + offsetMs));
  rmSync(join(fixture.state, 'usage'), { recursive: true });
  const today = new Date().toISOString().slice(0, 10);
  writeFiles(fixture.state, { [`usage/${today}.jsonl`]: relocatePaths(shiftedLog, fixture) });
}

/** Restores the OAuth credentials for the server at `origin`, and returns the access token. */
export function restoreCredentials(fixture: Fixture, origin: string): string {
  const recorded = readFixture(`state/logins/${hashFileName(`${recordedLoginOrigin}/mcp`)}.json`);
  const text = recorded.replaceAll(recordedLoginOrigin, origin).replaceAll(JSON.parse(recorded).data.issuer, origin);
  writeFiles(fixture.state, { [`logins/${hashFileName(`${origin}/mcp`)}.json`]: text });
  return JSON.parse(text).data.tokens.access;
}

/** Returns the client config file `name` as recorded in `directory`, with `modelUrl` as the model API. */
export function readClientConfig(
  directory: 'home' | 'home-before-on',
  name: string,
  fixture: Fixture,
  modelUrl: string,
) {
  return relocatePaths(readFixture(join(directory, name)), fixture).replaceAll('http://127.0.0.1:40529', modelUrl);
}

/** Overwrites the config of both clients with the result of the version 1 `on --wrap`. */
export function restoreClientSetup(fixture: Fixture, modelUrl: string): void {
  for (const name of Object.keys(readFiles(join(fixtureDirectory, 'home')))) {
    writeFiles(fixture.home, { [name]: readClientConfig('home', name, fixture, modelUrl) });
  }
  const pluginDirectory = join(fixture.state, 'installed/claude-4e47dc1c/marketplace/plugin');
  const modFile = join(pluginDirectory, 'hooks/register.js');
  // The fixture imports the two libraries that version 1 had inlined, and a mod cannot have imports.
  const stdin = { contents: readFileSync(modFile, 'utf8'), resolveDir: import.meta.dirname };
  buildSync({ stdin, outfile: modFile, bundle: true, format: 'esm' });
  // `claude plugin install` made this copy.
  cpSync(pluginDirectory, join(fixture.home, '.claude/plugins/cache/speculate/speculate/0.1.0'), { recursive: true });
}
