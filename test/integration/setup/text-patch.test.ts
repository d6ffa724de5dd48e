import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { applyTextPatch, createTextPatch } from '../../../src/integration/setup/text-patch.ts';

const textArbitrary = fc
  .array(fc.constantFrom('a = 1', 'b = 2', '', '# c', '[t]\r', '+', '-', '\\'), { maxLength: 40 })
  .map((lines) => lines.join('\n'));

test('a patch restores an unedited text exactly', async () => {
  const property = fc.property(textArbitrary, textArbitrary, (written, original) => {
    expect(applyTextPatch(written, createTextPatch(written, original))).toBe(original);
  });
  await fc.assert(property, { seed: 7, numRuns: 1000 });
});

test('a patch keeps edits around and inside a hunk', () => {
  const patch = createTextPatch('[s]\nwait = 1\ncommand = "wrap"\n', '[s]\n# note\nurl = "u"\nwait = 1\n');
  const editedText = '# new\n[s]\nwait = 2\nadded = 3\ncommand = "wrap"\n[more]\n';
  expect(applyTextPatch(editedText, patch)).toBe('# new\n[s]\n# note\nurl = "u"\nwait = 2\nadded = 3\n[more]\n');
});
