import { type Check, checkClasses } from '../engine/operation.ts';
import type { CheckSettings } from '../engine/settings.ts';
import { getCommandFamily } from '../shell/command-family.ts';
import { isExcludedCheck, resolveChecks } from '../shell/project-checks.ts';
import { parseCheck, parseShellCall } from '../shell/shell-call.ts';
import { formatRedactedCommand } from '../stats/redaction.ts';
import { type Grant, type GrantRecord, isSameGrantRecord } from '../store/grants.ts';
import { UserError } from '../util/errors.ts';

export function createInPlaceGrant(check: Check): Grant {
  return { kind: 'in-place', family: getCommandFamily(check), command: formatRedactedCommand(check) };
}

/** Returns the project's checks that the user may allow to run in place. */
export function listOfferedChecks(dir: string, settings: CheckSettings): Check[] {
  return resolveChecks(dir, settings).filter((check) => check.class !== 'build');
}

/** Returns the checks in `line`. Throws a `UserError` unless all of them may run in place. */
export function parseChecksToAllow(line: string, cwd: string, settings: CheckSettings): Check[] {
  const checks = parseInterceptableChecks(line, cwd, settings);
  if (checks.length === 0) {
    throw new UserError(
      'The argument is not a test, lint or type-check command that can run speculatively. Watch modes, servers, ' +
        'installs, fixers and lines with variable expansions are not supported. For a check with another name, set checks.pin.',
    );
  }
  for (const check of checks) {
    const name = `\`${formatRedactedCommand(check)}\``;
    if (check.class === 'build') {
      throw new UserError(
        `${name} is a build. Builds never run in place: a stale build can leave wrong outputs that look up to date.`,
      );
    }
    if (isExcludedCheck(check, settings)) {
      throw new UserError(
        `${name} is never predicted: checks.exclude matches the command, or its script watches, serves, deploys, installs or fixes.`,
      );
    }
  }
  return checks;
}

export function isGrant(record: GrantRecord): record is Grant {
  return 'family' in record || 'tool' in record || 'server' in record;
}

/** Returns the name that `--list` prints and `--remove` accepts. */
export function formatGrantName(grant: Grant): string {
  if ('family' in grant) return grant.command ?? grant.family;
  return 'tool' in grant ? `${getGrantServer(grant)}/${grant.tool}` : grant.server;
}

/** Matches grants by `name`, which is a listed grant name, a command of the same family, or a server name. */
export function createGrantMatcher(name: string, cwd: string, settings: CheckSettings): (grant: Grant) => boolean {
  const families = parseInterceptableChecks(name, cwd, settings).map(getCommandFamily);
  return (grant) =>
    formatGrantName(grant) === name ||
    ('family' in grant
      ? families.some((family) => isSameGrantRecord(grant, { ...grant, family }))
      : getGrantServer(grant) === name);
}

function getGrantServer(grant: Exclude<Grant, { family: string }>): string {
  return 'server' in grant ? grant.server : (grant.name ?? grant.identity);
}

function parseInterceptableChecks(line: string, cwd: string, { pin }: CheckSettings): Check[] {
  const pinnedClass = checkClasses.find((name) => pin[name] === line);
  const singleCheck = parseCheck(line, cwd, pinnedClass);
  if (singleCheck) return [singleCheck];
  const { checks, effect } = parseShellCall(line, cwd);
  return effect === 'files' ? [] : checks.flatMap(({ check, isInterceptable }) => (isInterceptable ? check : []));
}
