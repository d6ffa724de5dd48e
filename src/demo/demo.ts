import { mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { Client } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import which from 'which';
import { loadSettings } from '../config/config.ts';
import { createInPlaceGrant, parseChecksToAllow } from '../host/grant-rules.ts';
import type { Host } from '../host/host.ts';
import { openSession } from '../host/ipc/election.ts';
import { formatStartupLine } from '../host/ipc/session-address.ts';
import { getProgramPath } from '../platform/package-files.ts';
import type { StoredEntry } from '../stats/trace-format.ts';
import { listTraceFiles, readTraceEntries } from '../stats/trace-store.ts';
import { getErrorMessage, UserError } from '../util/errors.ts';
import { DemoAgent, type TimedCall } from './agent.ts';
import {
  checkScenario,
  createProject,
  type DemoScenario,
  readProjectFiles,
  readScenario,
  trackerLatencyMs,
} from './scenarios.ts';

const demoSession = 'demo';
const searchPath = [dirname(process.execPath), process.env.PATH].join(delimiter);

export interface AgentTimeline {
  calls: TimedCall[];
  /** Undefined while the agent is running. */
  end?: number;
}

interface VariantPair<T> {
  without: T;
  with: T;
}

/** Two copies of a project, each with an agent, and a state directory, all in one temporary directory. */
export class Demo {
  readonly scenarios: DemoScenario[] = hasShell() ? [readScenario, checkScenario] : [readScenario];
  readonly #root = createDemoDirectory();
  readonly stateDirectory = join(this.#root, 'state');
  readonly #projects = { without: join(this.#root, 'without', 'shop'), with: join(this.#root, 'with', 'shop') };
  readonly #abortController = new AbortController();
  readonly #cleanups: (() => Promise<void>)[] = [];

  async start(bubblewrapPaths: string[]): Promise<{ agents: VariantPair<DemoAgent>; host: Host }> {
    // This variable overrides every setting. The user's value would mix the demo into their model state and statistics.
    process.env.SPECULATE_STATE_DIR = this.stateDirectory;
    // This config replaces the user's, and keeps battery power or a high load from delaying jobs.
    const config = this.#writeFile('config.json', JSON.stringify({ effort: 'normal', checks: { lowPriority: false } }));
    const settings = await loadSettings(config);
    for (const project of Object.values(this.#projects)) createProject(project);
    const cwd = this.#projects.with;
    const sessionHandle = await openSession({
      name: 'demo',
      bubblewrapPaths,
      session: demoSession,
      cwd,
      settings,
      createClient: () => ({
        checkPermission: async () => ({ status: 'allowed' as const }),
        matchesShellCall: (shell, call) => shell.script === call.line,
      }),
    });
    this.#cleanups.unshift(sessionHandle.close);
    const host = sessionHandle.hosting?.host as Host;
    // The grants are used only on a machine without isolation.
    await host.grants.add(
      ...parseChecksToAllow(checkScenario.measuredCall, cwd, settings.checks).map(createInPlaceGrant),
    );

    const trackerCommand = [process.execPath, getProgramPath('demo-tracker'), `${trackerLatencyMs}`];
    const wrapCommand = [process.execPath, getProgramPath('speculate'), 'wrap', '--name=tracker', '--config', config];
    const BASH_ENV = this.#writeFile('startup.sh', formatStartupLine(settings, demoSession));
    const extraEnv = { BASH_ENV, SPECULATE_SESSION: demoSession, SPECULATE_STATE_DIR: this.stateDirectory };
    const [baselineAgent, speculativeAgent] = await Promise.all([
      this.#startAgent(this.#projects.without, trackerCommand),
      this.#startAgent(cwd, [...wrapCommand, '--', ...trackerCommand], extraEnv, host),
    ]);
    return { agents: { without: baselineAgent, with: speculativeAgent }, host };
  }

  /** Returns the entries that the engine has recorded so far. */
  readTrace(): { id: string; entries: StoredEntry[] } {
    const [file] = listTraceFiles(this.stateDirectory);
    return { id: file?.id ?? '', entries: file ? readTraceEntries(file.path).entries : [] };
  }

  hasEqualFiles(): boolean {
    return isDeepStrictEqual(readProjectFiles(this.#projects.without), readProjectFiles(this.#projects.with));
  }

  /** Ends the session and its processes. The trace is kept until `remove` is called. */
  async stop(): Promise<void> {
    this.#abortController.abort();
    for (const cleanUp of this.#cleanups.splice(0)) await cleanUp();
  }

  remove(): void {
    rmSync(this.#root, { recursive: true, force: true, maxRetries: 5 });
  }

  async #startAgent(
    project: string,
    [command = '', ...args]: string[],
    extraEnv = {},
    host?: Host,
  ): Promise<DemoAgent> {
    const env = { PATH: searchPath, HOME: dirname(project), npm_config_update_notifier: 'false', ...extraEnv };
    const tracker = new Client({ name: 'demo', version: '1.0.0' });
    this.#cleanups.unshift(() => tracker.close());
    await tracker.connect(new StdioClientTransport({ command, args, env, cwd: project }));
    await tracker.listTools();
    return new DemoAgent({ project, env, tracker, host, signal: this.#abortController.signal });
  }

  #writeFile(name: string, text: string): string {
    writeFileSync(join(this.#root, name), text);
    return join(this.#root, name);
  }
}

function hasShell(): boolean {
  const findProgram = (name: string) => which.sync(name, { path: searchPath, nothrow: true });
  return process.platform !== 'win32' && ['bash', 'npm'].every(findProgram);
}

function createDemoDirectory(): string {
  try {
    return realpathSync(mkdtempSync(join(tmpdir(), 'spec-demo-')));
  } catch (error) {
    throw new UserError(`Cannot create the demo's temporary directory: ${getErrorMessage(error)}`);
  }
}

/** Runs a scenario with both agents concurrently. */
export class Comparison {
  readonly scenario: DemoScenario;
  readonly start = performance.now();
  readonly completion: Promise<unknown>;
  readonly #agents: VariantPair<DemoAgent>;
  readonly #endTimes: Partial<VariantPair<number>> = {};

  constructor(scenario: DemoScenario, agents: VariantPair<DemoAgent>) {
    this.scenario = scenario;
    this.#agents = agents;
    const runVariant = async (variant: keyof VariantPair<unknown>) => {
      await scenario.run(agents[variant]);
      agents[variant].endTurn();
      this.#endTimes[variant] = performance.now();
    };
    this.completion = Promise.all([runVariant('without'), runVariant('with')]);
  }

  getTimeline(variant: keyof VariantPair<unknown>): AgentTimeline {
    return {
      calls: this.#agents[variant].calls.filter(({ start }) => start >= this.start),
      end: this.#endTimes[variant],
    };
  }

  /** Returns both agents' wait times and the lookup outcome, for each measured call. */
  listRounds(entries: readonly StoredEntry[]) {
    const listMeasuredCalls = (variant: keyof VariantPair<unknown>) =>
      this.getTimeline(variant).calls.filter(({ name }) => name === this.scenario.measuredCall);
    const baselineCalls = listMeasuredCalls('without');
    return listMeasuredCalls('with').map((call, index) => {
      const { start, end = start } = call;
      const servedEntry = entries.find(
        ({ type, at }) => (type === 'hit' || type === 'join') && at >= start && at <= end,
      );
      const withoutMs = sumWaitMs(baselineCalls.slice(index, index + 1));
      return { withoutMs, withMs: sumWaitMs([call]), outcome: servedEntry?.type ?? 'miss' };
    });
  }
}

export function sumWaitMs(calls: readonly TimedCall[]): number {
  return Math.round(calls.reduce((sum, { start, end = performance.now() }) => sum + end - start, 0));
}
