import { expect, test } from 'vitest';
import { lookUp, requireOverlayHarness, requireSystemProgram } from './harness.ts';

// As in pnpm's wrapper scripts, a child exits while the shell searches PATH for the next program.
const script = 'for n in $(seq 100); do hash -r; dir=$(echo /a/b | sed s,a,c, | cat); done; echo $dir';

test('SIGCHLD from a pipeline does not interrupt a syscall of dash', async (context) => {
  const dash = requireSystemProgram(context, 'dash');
  const { fixture, start } = await requireOverlayHarness(context);
  fixture.env.PATH = `${'/nowhere:'.repeat(50)}${fixture.env.PATH}`;
  expect(await lookUp(start([dash, '-c', script]))).toEqual({ exitCode: 0, text: '/c/b\n' });
});
