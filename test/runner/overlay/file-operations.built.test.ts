import { execFileSync } from 'node:child_process';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  createOverlaySpec,
  describeFiles,
  lookUp,
  requireOverlayHarness,
  resetFixture,
  runDirectly,
} from './harness.ts';

const numRuns = Number(process.env.FILE_OPERATION_RUNS ?? 15);
const files = { a: 'a\n', b: 'b\n', 'd/a': 'da\n', 'd/b': 'db\n', 'd/e/a': 'dea\n', 'e/b': 'eb\n' };
const path = fc.constantFrom(...'a b c d e f l d/a d/b d/c d/e d/e/a e/a e/b f/a l/a ../home/a'.split(' '));
const commandTemplates = [
  'echo new >A',
  'echo more >>A',
  ': >>A',
  'cat A',
  'ls A',
  'rm A',
  'rm -r A',
  'rmdir A',
  'mkdir -p A',
  'rm -r A; mkdir A',
  'mv -T A B',
  'cp -r A B',
  'ln -s A B',
  'ln A B',
  'chmod 750 A',
  'truncate -s 1 A',
  'sed -i s/a/z/ A',
  'touch A',
];
const operation = fc
  .tuple(fc.constantFrom(...commandTemplates), path, path)
  .map(([template, a, b]) => template.replaceAll('A', a).replaceAll('B', b));

test('random file operations match a direct run, or fail without changing any file', {
  timeout: 10_000 * numRuns,
}, async (context) => {
  const { fixture, start } = await requireOverlayHarness(context);
  let servedCount = 0;
  const property = fc.asyncProperty(
    fc.array(operation, { minLength: 3, maxLength: 12, size: 'max' }),
    fc.boolean(),
    async (operations, hasHardLink) => {
      const reset = async () => {
        await resetFixture(fixture, files);
        execFileSync('sh', ['-c', `ln -s d l${hasHardLink ? '; ln b d/c' : ''}`], { cwd: fixture.worktree });
      };
      const script = operations.join('; ');
      await reset();
      const expected = {
        ...(await runDirectly(fixture, createOverlaySpec(fixture, script))),
        files: describeFiles(fixture.root),
      };
      await reset();
      const before = describeFiles(fixture.root);
      const run = start(script);
      const result = await lookUp(run);
      await run.discard();
      if ('reason' in result) {
        expect(result.detail).toMatch(/renamed the directory|hard-linked/);
        expect(describeFiles(fixture.root)).toEqual(before);
      } else {
        servedCount++;
        expect({ ...result, files: describeFiles(fixture.root) }).toEqual(expected);
      }
    },
  );
  await fc.assert(property, { seed: 4, numRuns });
  expect(servedCount).toBeGreaterThan(numRuns / 2);
});
