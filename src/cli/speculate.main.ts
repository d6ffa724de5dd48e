import { isatty } from 'node:tty';
import { clients } from '../clients/registry.ts';
import { UserError } from '../util/errors.ts';

/** A session-start hook runs `sync`, which usually has no work. That case does not load the argument parser. */
async function isIdleSync(args: readonly string[]): Promise<boolean> {
  const [isSync, clientName] = args.join(' ').match(/^sync(?: --client[= ](\w+))?$/) ?? [];
  const selectedClients = clients.filter(({ name }) => (clientName ?? name) === name);
  if (!isSync || selectedClients.length === 0 || isatty(1)) return false;
  const { needsSync } = await import('../integration/setup/record.ts');
  return !(await needsSync(selectedClients));
}

try {
  const args = process.argv.slice(2);
  if (args.length === 0) await (await import('./commands/run.ts')).runInstalledClient();
  else if (!(await isIdleSync(args))) await (await import('./program.ts')).runProgram(args);
} catch (error) {
  // A system error's message names the system call and the path, so a stack trace adds nothing for the user.
  if (!(error instanceof UserError || (error instanceof Error && 'syscall' in error))) throw error;
  console.error(`speculate: ${error.message}`);
  process.exitCode = 1;
}
