import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { failureReasons } from '../../src/engine/failure.ts';
import { getPackagePath } from '../../src/platform/package-files.ts';

test('the troubleshooting page has one row for each reason code, with the text that the program prints', () => {
  const [, section = ''] = readFileSync(getPackagePath('docs/troubleshooting.md'), 'utf8').split('## Reason codes');
  const rows = [...section.matchAll(/^\| `([\w-]+)` +\|(.*)\|(.*)\|$/gm)].map(([, code, means = '', advice = '']) => [
    code,
    { means: means.trim(), advice: advice.trim() || undefined },
  ]);
  expect(Object.fromEntries(rows)).toEqual(failureReasons);
});
