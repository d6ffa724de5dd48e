// Declares every command and option. A command's implementation is imported only when that command runs.
import { dirname } from 'node:path';
import { Argument, Command, InvalidArgumentError, Option } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import type { ClientCommand, ClientDefinition } from '../clients/client.ts';
import { clients } from '../clients/registry.ts';
import { efforts, readModes } from '../engine/settings.ts';
import type { ObserveMode } from '../integration/launch/launch.ts';
import { getProgramPath } from '../platform/package-files.ts';
import type { PolicyName } from '../replay/policies.ts';
import { dayMs } from '../util/format.ts';
import { inPlaceWarning } from './output.ts';

const clientNames = clients.map(({ name }) => name);
const clientTitles = clients.map(({ title }) => title);
const observeModes: ObserveMode[] = ['hooks', 'proxy', 'off'];
const policyNames: PolicyName[] = ['speculate', 'spex', 'transitions'];
const unitMs = { m: 60_000, h: 3_600_000, d: dayMs, w: 7 * dayMs };

const configOption = new Option('--config <path>', 'use this config file instead of the default one');
const jsonOption = new Option('--json', 'print as JSON');
const modeOption = new Option('--mode <mode>', 'which MCP tools may be prefetched (default: annotated)').choices(
  readModes,
);
const historyHelp = `transcripts, traces or directories of them (default: your ${clientTitles.join(' and ')} history)`;

const programExamples = `
Examples:
  speculate              launch the installed client, for this session only
  speculate on           enable speculation in every session, until \`speculate off\`
  speculate status       show what is active here
  speculate help on      show the options and examples of one command`;

export async function runProgram(args: readonly string[]): Promise<void> {
  const program = new Command('speculate')
    .description(manifest.description)
    .version(manifest.version)
    .addHelpText('after', programExamples)
    .enablePositionalOptions()
    .configureHelp({ subcommandTerm: (command) => command.name() })
    .showHelpAfterError('Add --help for usage.');
  const groups = {
    'Sessions:': createSessionCommands(),
    'Reports:': createReportCommands(),
    'Other clients and servers:': createServerCommands(),
  };
  for (const [heading, commands] of Object.entries(groups)) {
    for (const command of commands) program.addCommand(command.helpGroup(heading));
  }
  // The installed launcher runs `locate` after an upgrade has moved the package.
  const locate = new Command('locate').action(() =>
    console.log(`${dirname(getProgramPath('speculate'))}\n${process.execPath}`),
  );
  program.addCommand(locate, { hidden: true }).commandsGroup('Help:').helpCommand(true);
  await addCompletions(program, args);
  await program.parseAsync();
}

function createSessionCommands(): Command[] {
  const demo = new Command('demo')
    .summary('Watch a scripted agent without and with speculation')
    .description('Watch a scripted agent work without and with speculation. Needs no account or client.')
    .option('--ui', 'afterwards, show the trace in the explorer')
    .option('--no-open', "only print the explorer's URL")
    .addOption(jsonOption)
    .addHelpText('after', formatExamples('demo', 'demo --ui'))
    .action(async (flags) => (await import('./commands/demo.ts')).runDemo(flags));
  const run = new Command('run')
    .summary(`Launch ${clientTitles.join(' or ')}, for one session`)
    .description(`Launch ${clientTitles.join(' or ')} with speculation, for this session only.`)
    .addArgument(new Argument('<client>').choices(clientNames))
    .argument('[arguments...]', "the client's arguments, after --")
    .addOption(
      new Option('--observe <mode>', 'proxy adds a relay of the model API; off predicts MCP reads only')
        .choices(observeModes)
        .default('hooks'),
    )
    .option('--verify-tool', 'also give the agent the prefetch_verify tool')
    .option('--json-report <path>', "write the session's counters to this file at exit")
    .addOption(configOption)
    .addHelpText('after', formatExamples(...clients.flatMap(({ runExamples }) => runExamples)))
    .showHelpAfterError(`The client's own options go after --, as in: speculate run ${clientNames[0]} -- --help`)
    .action(async (name, args, flags) => {
      const client = clients[clientNames.indexOf(name)] as ClientDefinition;
      await (await import('./commands/run.ts')).runSession(client, args, flags);
    });
  const allow = new Command('allow')
    .summary('Allow a check to run speculatively in the worktree')
    .description(
      'Allow a test, lint or type-check command to run speculatively in the worktree of this workspace, where ' +
        'isolation is unavailable. The grant covers variants that only select other tests.',
    )
    .argument('[command...]', 'the command, in quotes')
    .addOption(new Option('--list', "list this workspace's grants, including inferred ones").conflicts('remove'))
    .option('--remove', 'revoke a command, a server or a server/tool, by the name that --list shows')
    .option('--all', 'with --remove: revoke everything in this workspace')
    .option('--json', 'with --list: print as JSON')
    .addOption(configOption)
    .addHelpText('after', `\n${inPlaceWarning}`)
    .addHelpText('after', formatExamples("allow 'npm test'", 'allow --list', "allow --remove 'npm test'"))
    .action(async (words, flags) => (await import('./commands/allow.ts')).runAllow(words, flags));
  const learn = new Command('learn')
    .summary('Train the predictors on your past sessions')
    .description('Train the predictors on your past sessions. Nothing is executed or permitted.')
    .argument('[files...]', historyHelp)
    .addOption(jsonOption)
    .addOption(configOption)
    .addHelpText('after', formatExamples('learn', 'learn ~/transcripts/2027/01'))
    .action(async (files, flags) => (await import('./commands/learn.ts')).runLearn(files, flags));
  return [demo, addBinaryOptions(run), ...createSetupCommands(), allow, learn];
}

function createSetupCommands(): Command[] {
  const on = new Command('on')
    .summary('Enable speculation in every session')
    .description(`Enable speculation in every session of ${clientTitles.join(' and ')}.`)
    .addOption(modeOption)
    .addOption(new Option('--observe <mode>', 'off predicts MCP reads only').choices(['hooks', 'off']).default('hooks'))
    .option('--no-checks', 'never run a test, lint, type-check or build command speculatively')
    .option('--wrap', "wrap MCP servers even if the client's plugin can prefetch without a wrapper")
    .option('--dry-run', 'print the changes without applying them')
    .addHelpText('after', formatExamples('on', 'on --dry-run', `on --client ${clientNames.at(-1)} --no-checks`))
    .action(async (flags) => {
      const serversNeedingLogin = await (await import('./commands/setup.ts')).runOn(flags);
      if (serversNeedingLogin.length === 0) return;
      await (await import('./commands/auth.ts')).offerLogins(serversNeedingLogin, flags);
    });
  const off = new Command('off')
    .summary('Undo `on`')
    .description('Undo `on`. Model state and logins are kept.')
    .addHelpText('after', formatExamples('off', `off --client ${clientNames[0]}`))
    .action(async (flags) => (await import('./commands/setup.ts')).runOff(flags));
  const status = new Command('status')
    .summary('Show what is active for each client')
    .description('Show what is active for each client, and what is skipped and why.')
    .argument('[path]', 'the project to report on', '.')
    .addOption(jsonOption)
    .addHelpText('after', formatExamples('status', 'status ~/work/app --json'))
    .action(async (path, flags) => (await import('./commands/status.ts')).runStatus(path, flags));
  const sync = new Command('sync')
    .summary('Wrap the servers added since `on`')
    .description('Wrap the servers added since `on`. A session-start hook does this too.')
    .addHelpText('after', formatExamples('sync', `sync --client ${clientNames.at(-1)}`))
    .action(async (flags) => (await import('./commands/setup.ts')).runSync(flags));
  return [on, off, status, sync].map(addClientOptions);
}

function createReportCommands(): Command[] {
  const stats = new Command('stats')
    .summary('Show the wait removed, and the waste')
    .description('Show how much waiting was removed, what was wasted, and why calls missed.')
    .addOption(jsonOption)
    .option('--since <when>', 'a duration such as 30m, 24h, 7d or 4w, or a date', parseSince)
    .option('--workspace <path>', 'only the workspace that contains this directory')
    .option('--by-server', 'add a table of MCP servers')
    .option('--by-tool', 'add tables of MCP tools and of commands')
    .option('--compact', 'first compact the database')
    .addOption(configOption)
    .addHelpText('after', formatExamples('stats --since 7d --workspace .', 'stats --since 2027-01-31 --by-tool --json'))
    .action(async (flags) => (await import('./commands/stats.ts')).runStats(flags));
  const ui = new Command('ui')
    .summary('Explore sessions in the browser')
    .description('Explore live and past sessions in the browser.')
    .option('--no-open', 'only print the URL')
    .option('--port <number>', 'the loopback port to listen on (default: a free one)', parsePort)
    .option('--replay [files...]', 'simulate recorded sessions (default: your history)')
    .addOption(configOption)
    .addHelpText('after', formatExamples('ui', 'ui --no-open --port 7070', 'ui --replay sessions.jsonl.gz'))
    .action(async (flags) => (await import('./commands/ui.ts')).runUi(flags));
  const doctor = new Command('doctor')
    .summary('Show what is predicted here, and how to fix what is not')
    .description('Show what this machine supports, how to fix what it does not, and what is predicted here and why.')
    .option('--config <path>', "use this config file, connect to its servers and show each tool's eligibility")
    .addOption(jsonOption)
    .addHelpText('after', '\nThe exit code is 1 if a server is unreachable or stored state is unreadable.')
    .addHelpText('after', formatExamples('doctor', 'doctor --config speculate.jsonc'))
    .action(async (flags) => (await import('./commands/doctor.ts')).runDoctor(flags));
  const replay = new Command('replay')
    .summary('Estimate the gain from your past sessions')
    .description('Estimate how much waiting would have been hidden in recorded sessions. Nothing is executed.')
    .argument('[files...]', historyHelp)
    .addOption(jsonOption)
    .option('--decisions <path>', 'write one line for every job that was started')
    .addOption(new Option('--policy <name>', 'the prediction policy').choices(policyNames).default('speculate'))
    .addOption(new Option('--effort <level>', 'how much waste to accept').choices(efforts))
    .addOption(configOption)
    .addHelpText(
      'after',
      formatExamples(
        'replay',
        'replay --effort high --json',
        'replay sessions.jsonl.gz --policy spex --decisions jobs.jsonl',
      ),
    )
    .action(async (files, flags) => (await import('./commands/replay.ts')).runReplay(files, flags));
  const clear = new Command('clear')
    .description('Remove model state, usage and traces. Logins, grants and setup are kept.')
    .option('--all', 'clear the default state directory')
    .option('--config <path>', 'clear the state directory that this config file uses')
    .addHelpText('after', formatExamples('memory clear --all'))
    .action(async (_, command) => (await import('./commands/memory.ts')).runMemoryClear(command.optsWithGlobals()));
  const memory = new Command('memory')
    .summary('List or clear what is stored')
    .description('List what is stored on this machine, or clear it.')
    .addOption(jsonOption)
    .addOption(configOption)
    .addHelpText('after', formatExamples('memory', 'memory clear --all'))
    .addCommand(clear)
    .action(async (flags) => (await import('./commands/memory.ts')).runMemory(flags));
  return [stats, ui, addBinaryOptions(doctor), replay, memory];
}

function createServerCommands(): Command[] {
  const appendValue = (value: string, values: string[] = []) => [...values, value];
  const wrap = new Command('wrap')
    .summary('Relay an MCP server to any client')
    .description('Relay an MCP server to any client, and prefetch its next read.')
    .usage('[options] -- <command...> | --url <url>')
    .argument('[command...]', 'the command that starts a stdio server')
    .option('--url <url>', 'the URL of a Streamable HTTP server')
    .option('--header <header>', `"Name: value" for --url, with \${VAR} expanded; repeatable`, appendValue)
    .option('--listen', 'serve HTTP on loopback instead of stdio, and print the URL')
    .option('--name <name>', "the server's name in the config and in statistics")
    .addOption(modeOption)
    .option('--deny <tool>', 'never prefetch this tool, with * as a wildcard; repeatable', appendValue)
    .addOption(new Option('--remote-from-env', 'read the URL and headers from the environment').hideHelp())
    .addOption(configOption)
    .passThroughOptions()
    .addHelpText(
      'after',
      formatExamples(
        'wrap -- npx -y @upstash/context7-mcp',
        `wrap --url https://example.com/mcp --header 'Authorization: Bearer \${TOKEN}'`,
        'wrap --listen --name tracker -- node tracker-server.js',
      ),
    )
    .action(async (command, flags) => (await import('./commands/wrap.ts')).runWrap(command, flags));
  const auth = new Command('auth')
    .summary('Log in to a hosted MCP server')
    .description('Log in to a hosted MCP server with OAuth, or delete its credentials.')
    .argument('[server]', "a URL, a name in Speculate's or a client's config, or a logged-in host (default: all)")
    .option('--forget', 'unwrap the servers that use the credentials, and delete the credentials')
    .option('--no-browser', 'only print the login URL')
    .addOption(configOption)
    .addHelpText(
      'after',
      formatExamples(
        `auth --client ${clientNames.at(-1)}`,
        'auth https://mcp.example.com/mcp',
        'auth tracker --no-browser',
        'auth tracker --forget',
      ),
    )
    .action(async (server, flags) => (await import('./commands/auth.ts')).runAuth(server, flags));
  const serve = new Command('serve')
    .summary('Offer the prefetch_verify tool to any MCP client')
    .description(
      'Offer the prefetch_verify tool as an MCP server on stdio. The tool runs only commands that are pinned in the ' +
        'config or allowed with `speculate allow`, and runs them speculatively when files change.',
    )
    .argument('[project]', "the project's directory", '.')
    .addOption(configOption)
    .addHelpText('after', formatExamples("allow 'npm test'", 'serve ~/code/shop'))
    .action(async (project, flags) => (await import('./commands/serve.ts')).runServe(project, flags));
  const clientCommands = clients.flatMap(
    (client) => client.commands?.map((spec) => createClientCommand(client, spec)) ?? [],
  );
  return [wrap, addClientOptions(auth), serve, ...clientCommands];
}

function createClientCommand(client: ClientDefinition, spec: ClientCommand): Command {
  const command = new Command(spec.name)
    .summary(spec.summary)
    .description(spec.description)
    .argument('[arguments...]', `the arguments of \`${client.name} ${spec.name}\``)
    .option('--speculate-config <path>', `Speculate's config file; --config is ${client.title}'s option`)
    .allowUnknownOption()
    .action(async (args, flags) => (await import('./commands/run.ts')).runClientCommand(client, spec, args, flags));
  return addBinaryOptions(command, [client]);
}

function addClientOptions(command: Command): Command {
  const option = new Option('--client <name>', 'which client').choices([...clientNames, 'both']).default('both');
  return addBinaryOptions(command.addOption(option));
}

function addBinaryOptions(command: Command, definitions = clients): Command {
  for (const { name, title, hasBinaryOption } of definitions) {
    if (hasBinaryOption) command.option(`--${name}-bin <path>`, `the ${title} executable, if it is not on PATH`);
  }
  return command;
}

/** The completion library is slow to load and walks every command, so it is added only when `args` invoke it. */
async function addCompletions(program: Command, args: readonly string[]): Promise<void> {
  if (args.slice(0, 2).some((word) => /^complet(e|ions)$/.test(word))) {
    (await import('@bomb.sh/tab/commander')).default(program, { completionCommandName: 'completions' });
  } else program.command('completions');
  program.commands
    .find((command) => command.name() === 'completions')
    ?.summary('Print a completion script')
    .description('Print a completion script for bash, zsh, fish or powershell')
    .addHelpText('after', '\nExample:\n  source <(speculate completions bash)');
}

function formatExamples(...argumentLines: string[]): string {
  return `\nExamples:\n${argumentLines.map((line) => `  speculate ${line}`).join('\n')}`;
}

function parseSince(text: string): number {
  const [, amount, unit] = text.match(/^(\d+(?:\.\d+)?)([mhdw])$/) ?? [];
  if (amount) return Math.max(0, Date.now() - Number(amount) * unitMs[unit as keyof typeof unitMs]);
  const [, date, time] = text.match(/^(\d{4}-\d\d-\d\d)(?:[T ](.+))?$/) ?? [];
  // Date.parse reads a date with a time as local time. It also accepts 30 February, as a day in March.
  // Temporal is no substitute: its local time zone ignores a POSIX `TZ` such as `UTC+3`.
  const timestamp = Date.parse(`${date}T${time ?? '00:00'}`);
  if (!Number.isNaN(timestamp) && new Date(`${date}`).toISOString().startsWith(`${date}`)) return timestamp;
  throw new InvalidArgumentError('Expected a duration such as 30m, 24h, 7d or 4w, or a date such as 2027-01-31.');
}

function parsePort(text: string): number {
  if (/^\d+$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new InvalidArgumentError('Expected a number from 0 to 65535.');
}
