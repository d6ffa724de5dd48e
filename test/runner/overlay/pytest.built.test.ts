import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { requireTool } from '../../harness/requirements.ts';
import { createOverlaySpec, lookUp, requireOverlayHarness, runDirectly } from './harness.ts';

const library = '/usr/lib/python3/dist-packages/pytest';
const pytest = ['/usr/bin/python3', '-m', 'pytest', '-q'];
const suite = 'def test_temp(tmp_path): (tmp_path / "f").write_text("x")\n';

test("pytest's pruning of its oldest temporary directory takes effect only at the commit", async (context) => {
  requireTool(context, 'pytest', existsSync(library) ? library : undefined);
  const { fixture, runToCompletion } = await requireOverlayHarness(context, { 'test_temp.py': suite });
  fixture.env.PYTEST_DEBUG_TEMPROOT = fixture.home;
  for (let run = 0; run < 3; run++) await runDirectly(fixture, createOverlaySpec(fixture, pytest));
  const base = join(fixture.home, readdirSync(fixture.home).find((name) => name.startsWith('pytest-of-')) as string);
  const run = await runToCompletion(pytest);
  expect(readdirSync(join(base, 'pytest-0'))).toContain('test_temp0');
  expect(await lookUp(run)).toMatchObject({ exitCode: 0 });
  expect(readdirSync(base)).toEqual(['pytest-1', 'pytest-2', 'pytest-3', 'pytest-current']);
});
