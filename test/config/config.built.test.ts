import { readFileSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import * as z from 'zod';
import { loadConfig, loadSettings, toSettings } from '../../src/config/config.ts';
import { parseConfig } from '../../src/config/parser.ts';
import type { JsonSchema } from '../../src/config/schema.ts';
import { defaultSettings, getReadSettings } from '../../src/engine/settings.ts';
import { getPackagePath } from '../../src/platform/package-files.ts';
import { UserError } from '../../src/util/errors.ts';
import { runSpeculate } from '../harness/cli.ts';
import { createTempDirectory, writeFiles } from '../harness/files.ts';
import { createFixture } from '../harness/fixture.ts';

const readPackageFile = (path: string) => readFileSync(getPackagePath(path), 'utf8');
const exampleConfig = readPackageFile('docs/configuration.md').match(/```jsonc\n(.*?)```/s)?.[1] as string;
const parseText = (text: string) => parseConfig(text, 'c.jsonc');
const createRuleConfig = (rule: object) => JSON.stringify({ reads: { rules: [{ trigger: 'a', tool: 'b', ...rule }] } });

describe('the config file', () => {
  test('may be empty', () => {
    for (const text of ['', '// nothing yet\n', '{}']) expect(toSettings(parseText(text))).toEqual(defaultSettings);
  });

  test('loads identically with a BOM, CRLF and spaces in its path', async (context) => {
    const dir = createTempDirectory(context, { 'my files/c.jsonc': `\uFEFF${exampleConfig.replaceAll('\n', '\r\n')}` });
    expect(await loadConfig(join(dir, 'my files/c.jsonc'))).toEqual(parseText(exampleConfig));
  });

  test('lets a server inherit the global settings and extend, but not shorten, the deny list', () => {
    const rule = { trigger: 'a', tool: 'b' };
    const settings = toSettings({
      effort: 'high',
      checks: { effort: 'low' },
      reads: { mode: 'strict', allow: ['a'], deny: ['x'], lifetimeMsByTool: { p: 0 }, rules: [rule] },
      servers: {
        tracker: { allow: ['b'], deny: ['y'], lifetimeMsByTool: { q: 5 }, rules: [], headers: { Key: 'hunter2' } },
      },
    });
    const expected = { allow: ['b'], deny: ['x', 'y'], lifetimeMsByTool: { p: 0, q: 5 } };
    expect(getReadSettings(settings, 'tracker')).toEqual({ ...settings.reads, ...expected });
    expect(getReadSettings(settings, 'constructor')).toMatchObject({ effort: 'high', mode: 'strict', rules: [rule] });
    expect(settings.checks.effort).toBe('low');
  });

  test('resolves state.path against the directory of the file or the home directory', async (context) => {
    const dir = createTempDirectory(context, { a: '{"state":{"path":"kept"}}', b: '{"state":{"path":"~/kept"}}' });
    expect((await loadSettings(join(dir, 'a'))).state.path).toBe(join(dir, 'kept'));
    expect((await loadSettings(join(dir, 'b'))).state.path).toBe(join(homedir(), 'kept'));
  });

  test.for([
    ['{\r\n"efort": "low"}', ':2: efort: unknown key. Did you mean "effort"?'],
    ['{"servers": {"a": {"lifetime": 1}}}', 'servers.a.lifetime: unknown key. Did you mean "lifetimeMs"?'],
    ['{"checks": {"pin": {"type-check": "x"}}}', 'Did you mean "typecheck"?'],
    ['{"deny": []}', 'The key belongs in reads or in servers.NAME.'],
    ['{"state": {"colour": 1}}', 'The keys here are path, '],
    ['{"reads": {"mode": "Strict"}}', 'reads.mode: must be "strict" or "annotated" or "off". Did you mean "strict"?'],
    ['{"reads": {"deny": "a"}}', 'reads.deny: must be a list'],
    ['{"reads": {"lifetimeMs": "30s"}}', 'without quotes or a unit'],
    ['{"reads": {"concurrency": 0}}', 'at least 1'],
    ['{"reads": {"deny": ["a"],\n"deny": []}}', ':2: reads.deny: duplicate key'],
    ['{"reads": {"rules": [\n\n{"tool": "a"}]}}', ':3: reads.rules.0.trigger: is missing'],
    [createRuleConfig({ args: { ids: ['$results.id'] } }), 'args.ids.0: a selector starts with'],
    [createRuleConfig({ args: { id: '$item.id' } }), 'needs "forEach"'],
    [createRuleConfig({ forEach: 'items' }), 'as in "$result.items"'],
    ['{"servers": {"a": {"url": "example.com"}}}', 'must start with https://'],
    ['{"servers": {"a": {"url": "https://a", "command": ["a"]}}}', 'either "command" or "url"'],
    ['{"reads": {"deny": ["get_item "]}}', 'a space at either end'],
    ['{"checks": {"exclude": ["npm\u00a0test"]}}', 'a special space'],
    ['{"version": 2}', 'version: must be 1.'],
    ["{'effort': 'low'}", 'double quotes'],
    ['{"state": {"path": "C:\\Users"}}', 'Write a backslash as'],
    ['{"effort": "low"\n"version": 1}', ':2: comma expected'],
    ['[]', 'c.jsonc:1: must be an object'],
    ['['.repeat(500_000), 'nested more than 32 deep'],
  ])('reports error %# with a suggestion', ([text, message]) => {
    expect(() => parseText(text as string)).toThrow(message);
  });

  test('reports the first twenty errors, and quotes no value', () => {
    const keys = Object.fromEntries(Array.from({ length: 40_000 }, (_, index) => [`key${index}`, 'hunter2']));
    const text = JSON.stringify({ effort: 'hunter2', servers: { a: { url: 'hunter2', headers: 'hunter2' } }, ...keys });
    expect(() => parseText(text)).toThrow(/^(?!.*hunter2)([^\n]+\n){20}Further errors are omitted\.$/s);
  });

  test('is rejected if it is missing, too large or not UTF-8', async (context) => {
    const dir = createTempDirectory(context, { large: ' '.repeat(2 ** 20 + 1) });
    writeFileSync(join(dir, 'wide'), '\uFEFF{}', 'utf16le');
    const expectedMessages = {
      none: 'no such file',
      large: 'larger than 1 MiB',
      wide: 'not UTF-8',
      '.': 'a directory',
    };
    for (const [name, message] of Object.entries(expectedMessages))
      await expect(loadConfig(join(dir, name))).rejects.toThrow(message);
  });

  test('parses, or reports a line number, after any random edit', async () => {
    const mutation = fc.tuple(
      fc.nat(exampleConfig.length),
      fc.nat(12),
      fc.oneof(fc.string(), fc.json({ maxDepth: 2 })),
    );
    const property = fc.property(mutation, ([offset, removedLength, insertedText]) => {
      try {
        toSettings(
          parseText(exampleConfig.slice(0, offset) + insertedText + exampleConfig.slice(offset + removedLength)),
        );
      } catch (error) {
        expect(error).toSatisfy((error) => error instanceof UserError && /^c\.jsonc:\d+: /.test(error.message));
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 500 });
  });

  test('is found at user level, and makes a command fail if it is invalid', async (context) => {
    const fixture = createFixture(context);
    const env = { APPDATA: fixture.home };
    const { path } = JSON.parse((await runSpeculate(fixture, ['doctor', '--json'], env)).stdout).config;
    writeFiles('', { [path]: '{"efort": "low"}' });
    const stderr = `speculate: ${path}:1: efort: unknown key. Did you mean "effort"?`;
    expect(await runSpeculate(fixture, ['stats'], env)).toMatchObject({ exitCode: 1, stderr });
  });
});

describe('the shipped JSON Schema', () => {
  const shippedSchema = JSON.parse(readPackageFile('dist/config.schema.json'));

  test("accepts the manual's example and rejects an unknown key", () => {
    const schema = z.fromJSONSchema(shippedSchema);
    expect(
      [parseText(exampleConfig), { reads: { denny: [] } }].map((value) => schema.safeParse(value).success),
    ).toEqual([true, false]);
  });

  test('describes every key, and the manual has each with its default', () => {
    const manual = (readPackageFile('docs/configuration.md') + readPackageFile('docs/mcp.md')).replace(/ +/g, ' ');
    const checkSchema = ({ properties = {}, additionalProperties, items }: JsonSchema) => {
      for (const [key, child] of Object.entries(properties)) {
        expect(child.description, key).toBeTruthy();
        expect(manual).toContain(child.default === undefined ? `\`${key}\`` : `| \`${key}\` | \`${child.default}\``);
      }
      for (const child of [...Object.values(properties), additionalProperties, items]) if (child) checkSchema(child);
    };
    checkSchema(shippedSchema);
  });
});
