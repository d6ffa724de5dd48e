import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { createConfigFlags, parseCodexArguments, parseOverrides } from '../../../src/clients/codex/launch/arguments.ts';

const parseLine = (line: string) => parseCodexArguments(line.split(' ').filter(Boolean));

test.each(['--version', 'exec -h', 'login', '-c a=b mcp list', 'app-server', 'exec help'])(
  '`%s` starts no session',
  (line) => expect(parseLine(line)).toBeUndefined(),
);

test.each([
  ['', { isInteractive: true, mayChangeProject: false }],
  ['-m login -- exec', { isInteractive: true }],
  ['e -pwork -C=sub login', { isInteractive: false, profile: 'work', cd: 'sub' }],
  ['resume --last', { isInteractive: true, mayChangeProject: true }],
  ['exec resume --last', { isInteractive: false, mayChangeProject: false }],
  ['--remote=unix:// hi', { isRemote: true }],
  ['-ca=1 --disable hooks exec --config b=2 -- -c c=3', { overrides: ['a=1', 'b=2', 'features.hooks=false'] }],
])('parses `%s`', (line, expected) => expect(parseLine(line)).toMatchObject(expected));

test.each([
  ['exec go', 'INSERTED exec go'],
  ['-c a=1 exec resume --config=b=2 --last', '-c a=1 exec resume --config=b=2 INSERTED --last'],
  ['exec -c a=1 -- -c b=2', 'exec -c a=1 INSERTED -- -c b=2'],
])("inserted flags follow the user's in `%s`", (line, expected) =>
  expect(parseLine(line)?.insertFlags(['INSERTED']).join(' ')).toBe(expected),
);

test("generated flags keep the sibling keys that the user's flags set", () => {
  const userConfig = parseOverrides(['model=o3', 'mcp_servers.a.command=old', 'mcp_servers.a.env={K="v"}']);
  const flags = createConfigFlags({ mcp_servers: { a: { command: 'new' } } }, userConfig);
  expect(flags).toEqual(['-c', 'mcp_servers={"a"={"command"="new","env"={"K"="v"}}}']);
});

test('any name and text round-trip through a flag', async () => {
  const text = fc.string({ unit: fc.oneof(fc.string({ unit: 'binary-ascii', maxLength: 1 }), fc.constant('😀')) });
  const property = fc.property(text, fc.array(text), (name, args) => {
    const table = { servers: { [name]: { args, enabled: true } } };
    expect(JSON.stringify(parseOverrides(createConfigFlags(table).slice(1)))).toBe(JSON.stringify(table));
  });
  await fc.assert(property, { seed: 1 });
});
