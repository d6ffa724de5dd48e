import { execFileSync } from 'node:child_process';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseLiteralCommands, parseShellCall } from '../../src/shell/shell-call.ts';
import { quoteWords } from '../../src/util/text.ts';
import { createTempDirectory } from '../harness/files.ts';
import { requireProgram } from '../harness/requirements.ts';

const seed = 7;
const createTextArbitrary = (units: string[], minLength = 0) =>
  fc.string({ unit: fc.constantFrom(...units), minLength, maxLength: 5 });
const unquotedUnits = [...'ab1=:,.~*?[]{}#%@+^/é-', '\\ ', '\\"', '\\\\', '\\$', '\\\n', '$X', '..'];
const wordArbitrary = fc
  .array(
    fc.oneof(
      createTextArbitrary(unquotedUnits, 1),
      createTextArbitrary([...'a $*"\\~\n;']).map((text) => `'${text}'`),
      createTextArbitrary([..."a *'~;\n", '\\"', '\\$', '\\a', '\\\\', '\\\n', '$X']).map((text) => `"${text}"`),
      createTextArbitrary(['a', '\\n', '\\t', "\\'", '\\x41', '\\101', '\\0']).map((text) => `$'${text}'`),
    ),
    { minLength: 1, maxLength: 3 },
  )
  .map((parts) => parts.join(''));

/** Runs each line in bash with `pytest` defined as a function, as in interception, and returns the fields that `report` prints. */
function runInBash(bash: string, dir: string, lines: string[], report: string): string[][] {
  const script = lines.map((line) => `(eval ${quoteWords([line])}); printf '\\1' >&9`).join('\n');
  const output = execFileSync(bash, ['-s'], {
    cwd: dir,
    env: { X: 'x y', HOME: '/nowhere', PATH: process.env.PATH },
    input: `exec 9>&1 >/dev/null 2>&1\npytest() { ${report}; }\n${script}`,
    encoding: 'utf8',
  });
  return output.split('\u0001').map((fields) => fields.split('\0').slice(0, -1));
}

test('an interceptable check has the arguments and variables that bash passes', async (context) => {
  const dir = createTempDirectory(context, { a: '', b: '', ab: '' });
  const samples = await fc.sample(fc.tuple(wordArbitrary, fc.array(wordArbitrary, { maxLength: 2 })), {
    seed,
    numRuns: 4000,
  });
  const lines = samples
    .map(([value, words]) => `V=${value} pytest ${words.join(' ')}`)
    .filter((line) => parseShellCall(line, dir).checks[0]?.isInterceptable);
  expect(lines.length).toBeGreaterThan(500);
  const bashFields = runInBash(requireProgram(context, 'bash'), dir, lines, `printf '%s\\0' "$V" pytest "$@" >&9`);
  lines.forEach((line, index) => {
    const check = parseShellCall(line, dir).checks[0]?.check;
    expect([check?.env.V, ...(check?.argv ?? [])], line).toEqual(bashFields[index]);
  });
});

test.runIf(process.platform === 'linux')(
  'a check has the directory and streams that bash gives it',
  async (context) => {
    const dir = createTempDirectory(context, { 'a/a/a/x': '' });
    const redirects = fc
      .subarray(['>out', '2>&1', '2>err', '>&2', '&>both'])
      .chain((redirectList) => fc.shuffledSubarray(redirectList));
    const prefixCommands = fc.constantFrom(
      '',
      'cd a;',
      '(cd a);',
      'cd a && cd ..;',
      '{ cd a; };',
      'cd a | cat;',
      'x=$(cd a);',
    );
    const enclosingForms = fc.constantFrom(
      '%',
      '(%)',
      '{ %; } 2>&1',
      '% | cat',
      '% |& cat',
      '(%) 2>&1 | cat',
      '(cd a; %) >all',
    );
    const samples = await fc.sample(fc.tuple(prefixCommands, prefixCommands, enclosingForms, redirects), {
      seed,
      numRuns: 300,
    });
    const lines = samples.map(
      ([firstPrefix, secondPrefix, enclosingForm, redirectList]) =>
        `${firstPrefix} ${secondPrefix} ${enclosingForm.replace('%', `pytest ${redirectList.join(' ')}`)}`,
    );
    const report = `s=split; [ /dev/fd/1 -ef /dev/fd/2 ] && s=merged; printf '%s\\0' "$PWD" $s >&9`;
    const bashFields = runInBash(requireProgram(context, 'bash'), dir, lines, report);
    lines.forEach((line, index) => {
      const check = parseShellCall(line, dir).checks[0]?.check;
      expect([check?.cwd, check?.streams], line).toEqual(bashFields[index]);
    });
  },
);

test('quoted words parse to their original values', async () => {
  const words = fc.array(fc.string({ unit: 'grapheme' }).filter((text) => !text.includes('\0')));
  const property = fc.property(words, (args) => {
    expect(parseLiteralCommands(quoteWords(['run', ...args]))).toEqual([['run', ...args]]);
  });
  await fc.assert(property, { seed });
});

test('no line makes the parser throw, and a line with a check is never read-only', async () => {
  const pieces = [...'|&;()<>{}$`"\'\\\n #', 'npm test', 'cd ', 'ls', 'if ', 'then ', 'fi', '<<E', '2>&1', '$(', 'A='];
  const property = fc.property(fc.string({ unit: fc.constantFrom(...pieces), maxLength: 20 }), (line) => {
    const { checks, effect } = parseShellCall(line, '/app');
    expect(checks.length > 0 && effect === 'none').toBe(false);
  });
  await fc.assert(property, { seed, numRuns: 5000 });
});
