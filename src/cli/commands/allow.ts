import { clients } from '../../clients/registry.ts';
import { loadSettings } from '../../config/config.ts';
import type { Settings } from '../../engine/settings.ts';
import {
  createGrantMatcher,
  createInPlaceGrant,
  formatGrantName,
  isGrant,
  parseChecksToAllow,
} from '../../host/grant-rules.ts';
import { findWorkspace } from '../../platform/git.ts';
import { type Grant, GrantStore } from '../../store/grants.ts';
import { didLastProbeSucceed } from '../../store/markers.ts';
import { UserError } from '../../util/errors.ts';
import { quoteWords } from '../../util/text.ts';
import { formatTable, inPlaceWarning, printJson, sanitizeText } from '../output.ts';

interface AllowFlags {
  list?: boolean;
  remove?: boolean;
  all?: boolean;
  json?: boolean;
  config?: string;
}

interface AllowContext {
  settings: Settings;
  workspace: string;
  grantStore: GrantStore;
}

export async function runAllow(words: string[], flags: AllowFlags): Promise<void> {
  const line = (words.length > 1 ? quoteWords(words) : words[0])?.trim() ?? '';
  if (flags.all && (!flags.remove || line)) throw new UserError('--all requires --remove, and takes no command.');
  if (flags.list && line) throw new UserError('--list takes no command.');
  if (!line && !flags.list && !flags.all) {
    throw new UserError(`Name a command, as in: speculate allow ${flags.remove ? '--remove ' : ''}'npm test'`);
  }
  const settings = await loadSettings(flags.config);
  const workspace = findWorkspace(process.cwd());
  const context = { settings, workspace, grantStore: new GrantStore(settings, workspace) };
  if (flags.list) printGrants(context, flags.json);
  else if (flags.remove) await removeGrants(context, line);
  else await addGrants(context, line);
}

async function addGrants({ settings, workspace, grantStore }: AllowContext, line: string): Promise<void> {
  const grants = parseChecksToAllow(line, process.cwd(), settings.checks).map(createInPlaceGrant);
  await grantStore.add(...grants, { kind: 'offer-answered' });
  for (const grant of grants) {
    console.log(sanitizeText(`Allowed \`${formatGrantName(grant)}\` to run speculatively in ${workspace}.`));
  }
  console.log(`\n${inPlaceWarning}\n\nTo revoke the grant, run \`speculate allow --remove\` with the command.`);
  if (!didLastProbeSucceed(settings)) return;
  const exceptions = [...clients.flatMap(({ isolationException }) => isolationException ?? []), '`speculate serve`'];
  console.log(`This machine isolates checks, so the grant matters only under ${exceptions.join(' and ')}.`);
}

/** An empty `name` removes every grant. */
async function removeGrants({ settings, workspace, grantStore }: AllowContext, name: string): Promise<void> {
  const matchesName = createGrantMatcher(name, process.cwd(), settings.checks);
  const removed = (await grantStore.remove((entry) => isGrant(entry) && (!name || matchesName(entry)))).filter(isGrant);
  for (const grant of removed)
    console.log(sanitizeText(`Removed \`${formatGrantName(grant)}\` (${describeGrant(grant)}).`));
  if (removed.length > 0) return;
  if (name) throw new UserError(`No grant in ${workspace} matches that name. \`speculate allow --list\` lists them.`);
  console.log(`Nothing was allowed in ${workspace}.`);
}

function printGrants({ workspace, grantStore }: AllowContext, json = false): void {
  const grants = grantStore.list().filter(isGrant);
  const allowed = grants.map((grant) => ({
    kind: grant.kind,
    name: formatGrantName(grant),
    meaning: describeGrant(grant),
  }));
  const rows = allowed.map(({ name, meaning }) => [name, meaning]);
  if (json) printJson({ workspace, allowed });
  else if (rows.length === 0) console.log(`Nothing is allowed in ${workspace} beyond the client's own rules.`);
  else console.log(`Allowed in ${workspace}\n\n${formatTable(['name', 'reason'], rows, 2)}`);
}

function describeGrant(grant: Grant): string {
  switch (grant.kind) {
    case 'in-place':
      return 'you allowed it in place';
    case 'approved-check':
      return "the client's classifier approved it; isolated runs only";
    case 'approved-read':
      return `the client's classifier allowed it in ${grant.mode} mode`;
    case 'called-read':
      return 'the agent called it through `speculate wrap`';
    case 'used-server':
      return 'this server was used here';
  }
}
