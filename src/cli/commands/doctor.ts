import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { styleText } from 'node:util';
import manifest from '../../../package.json' with { type: 'json' };
import { clients } from '../../clients/registry.ts';
import { isDisabled, loadConfig, toSettings } from '../../config/config.ts';
import { getStateDirectory, userConfigFile } from '../../config/paths.ts';
import type { ServerConfig } from '../../config/schema.ts';
import { getEligibility } from '../../engine/reads/eligibility.ts';
import { getReadSettings, type Settings } from '../../engine/settings.ts';
import { getServerLocation } from '../../host/ipc/connect.ts';
import { listTools } from '../../mcp/list-tools.ts';
import { type LoginStatus, readLoginStatus } from '../../mcp/oauth/credentials-file.ts';
import { createStoredCredentials } from '../../mcp/oauth/stored-credentials.ts';
import { createUrlTarget } from '../../mcp/transport/target.ts';
import type { ServerTarget } from '../../mcp/transport/upstream.ts';
import { findWorkspace } from '../../platform/git.ts';
import { getPackagePath } from '../../platform/package-files.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { formatTime } from '../../util/format.ts';
import type { BinaryFlags } from '../flags.ts';
import { probeIsolation } from '../isolation.ts';
import { formatLoginStatus, formatTable, indentLines, printJson, sanitizeText } from '../output.ts';
import { type CheckDiagnosis, diagnoseChecks } from './doctor-checks.ts';
import { formatIsolationFix } from './doctor-fixes.ts';

/** The output of `doctor --json`. Its keys are a public interface. */
export type DoctorReport = Awaited<ReturnType<typeof createDoctorReport>>;

interface DoctorFlags extends BinaryFlags {
  config?: string;
  json?: boolean;
}

interface ServerDiagnosis {
  name: string;
  /** The server's host or executable. The rest of a URL or command line may contain a secret. */
  at?: string;
  headers: string[];
  login?: LoginStatus;
  /** Undefined unless the server responded. */
  tools?: { name: string; eligible: boolean; reason: string }[];
  notes: string[];
  problem?: string;
}

export async function runDoctor(flags: DoctorFlags): Promise<void> {
  const report = await createDoctorReport(flags);
  if (flags.json) printJson(report);
  else console.log(formatDoctorReport(report));
  if (report.problems.length > 0 || report.servers.some(({ problem }) => problem)) process.exitCode = 1;
}

async function createDoctorReport(flags: DoctorFlags) {
  const config = await loadConfig(flags.config);
  const settings = toSettings(config);
  // Starting a server executes its code, so that is done only for a config file that the user named.
  const shouldConnect = flags.config !== undefined;
  const [{ capabilities, failure }, ...servers] = await Promise.all([
    probeIsolation(settings, flags),
    ...Object.entries(config.servers ?? {}).map(([name, entry]) =>
      diagnoseServer(name, entry, settings, shouldConnect),
    ),
  ]);
  const configPath = resolve(flags.config ?? userConfigFile);
  return {
    version: 1,
    speculate: manifest.version,
    machine: { platform: process.platform, arch: process.arch, node: process.versions.node },
    disabled: isDisabled(),
    config: { path: configPath, exists: existsSync(configPath), schema: getPackagePath('dist/config.schema.json') },
    state: getStateDirectory(settings),
    shadowRuns: failure
      ? { available: false as const, cause: failure.cause, detail: failure.detail, fix: formatIsolationFix(failure) }
      : { available: true as const },
    workspace: findWorkspace(process.cwd()),
    ...diagnoseChecks(process.cwd(), settings, capabilities),
    servers,
  };
}

async function diagnoseServer(name: string, entry: ServerConfig, settings: Settings, shouldConnect: boolean) {
  const { command, url, headers = {} } = entry;
  const diagnosis: ServerDiagnosis = { name, at: command?.[0], headers: Object.keys(headers), notes: [] };
  if (!command && !url)
    return { ...diagnosis, notes: ['Add a "command" or a "url" to list the tools of this server.'] };
  if (!shouldConnect)
    return { ...diagnosis, notes: ['Name the config file with --config to list the tools of this server.'] };
  try {
    let target: ServerTarget = { command: command ?? [] };
    if (url) {
      target = createUrlTarget(url, Object.entries(headers));
      target.credentials = createStoredCredentials(settings, target.url);
      diagnosis.at = new URL(target.url).host;
    }
    // Listing the tools may refresh the token, so the login status is read afterwards.
    const tools = await listTools(target).finally(() => {
      if ('url' in target) diagnosis.login = readLoginStatus(settings, target.url);
    });
    const server = { name, identity: name, location: getServerLocation(target), tools };
    diagnosis.tools = tools.map((tool) => ({ name: tool.name, ...getEligibility(server, tool, settings) }));
    diagnosis.notes = formatUnknownTools(entry, tools);
    if (getReadSettings(settings, name).callsPerMinute === 0)
      diagnosis.notes.push('callsPerMinute is 0: nothing is sent.');
  } catch (error) {
    diagnosis.problem = getErrorMessage(error);
  }
  return diagnosis;
}

/** Reports the tool names in `entry` that are not in `tools`. A misspelt name on the deny list would deny nothing. */
function formatUnknownTools(entry: ServerConfig, tools: readonly { name: string }[]): string[] {
  const { allow = [], deny = [], lifetimeMsByTool = {}, rules = [] } = entry;
  const namesByKey = {
    allow,
    deny,
    lifetimeMsByTool: Object.keys(lifetimeMsByTool),
    rules: rules.map(({ tool }) => tool),
  };
  return Object.entries(namesByKey).flatMap(([key, names]) =>
    names
      .filter((name) => !name.includes('*') && !tools.some((tool) => tool.name === name))
      .map((name) => `"${key}" names ${name}, which this server does not have.`),
  );
}

function formatDoctorReport(report: DoctorReport): string {
  const { speculate, machine, config, checks } = report;
  const noChecksNote = 'None found. Checks are learned as the agent runs them, or set with checks.pin in the config.';
  return [
    formatSection(`Speculate ${speculate} on ${machine.platform} ${machine.arch}, Node ${machine.node}`, [
      `Config: ${config.path}${config.exists ? '' : ' (no such file, so the defaults apply)'}`,
      `Schema: ${config.schema}`,
      `State:  ${report.state}`,
      ...(report.disabled ? ['SPECULATE_DISABLE is set, so nothing is predicted.'] : []),
    ]),
    formatIsolation(report.shadowRuns),
    formatSection(
      `Checks in ${report.workspace}`,
      checks.length > 0 ? checks.flatMap(formatCheckDiagnosis) : [noChecksNote],
    ),
    ...report.servers.map(formatServerDiagnosis),
    ...(report.problems.length > 0 ? [formatSection('Errors', report.problems)] : []),
  ].join('\n\n');
}

function formatSection(title: string, lines: readonly string[]): string {
  return [styleText('bold', sanitizeText(title)), ...lines.map(sanitizeText)].join('\n  ');
}

function formatIsolation(isolation: DoctorReport['shadowRuns']): string {
  if (isolation.available) {
    const exceptions = clients.flatMap(({ isolationException }) => isolationException ?? []);
    return formatSection('Isolated runs: available', [
      'The self-test passed, so checks run speculatively in isolation.',
      ...exceptions.map((name) => `Under ${name}, only the checks that \`speculate allow\` names run, in place.`),
    ]);
  }
  return formatSection('Isolated runs: not available', [
    `Reason: ${isolation.detail}`,
    ...isolation.fix,
    "Without isolation, `speculate allow '<command>'` lets a check run in place. MCP reads are not affected.",
  ]);
}

function formatCheckDiagnosis(check: CheckDiagnosis): string[] {
  const { command, served, missed, lastMiss } = check;
  const details = [
    check.guessed ? `Predicted: ${check.why}.` : `Not predicted: ${check.why}`,
    served + missed > 0 && `Served ${served} of ${served + missed}.`,
    lastMiss && `Last ${lastMiss.type}, ${formatTime(Date.parse(lastMiss.at))}: ${lastMiss.means}.`,
    lastMiss?.advice,
  ];
  return [
    check.class ? `${command} (${check.class})` : command,
    ...details.flatMap((line) => (line ? `  ${line}` : [])),
  ];
}

function formatServerDiagnosis({ name, at: location, headers, login, tools, notes, problem }: ServerDiagnosis): string {
  const lines = [
    headers.length > 0 && `Headers: ${headers.join(', ')}`,
    login && `Login: ${formatLoginStatus(login)}`,
    problem && `Failed: ${problem}`,
    tools && `${tools.filter(({ eligible }) => eligible).length} of ${tools.length} tools are eligible.`,
    ...notes,
  ].flatMap((line) => line || []);
  const section = formatSection(location ? `Server ${name} (${location})` : `Server ${name}`, lines);
  if (!tools?.length) return section;
  const rows = tools.map((tool) => [tool.name, tool.eligible ? 'yes' : 'no', tool.reason]);
  return `${section}\n${indentLines(formatTable(['tool', 'eligible', 'reason'], rows, 3))}`;
}
