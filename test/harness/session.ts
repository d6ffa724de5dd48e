import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { getProgramPath } from '../../src/platform/package-files.ts';
import { type Agent, Conversation, type Script } from './agent.ts';
import type { Scope } from './files.ts';
import type { Fixture } from './fixture.ts';

export type ServerEntry = { command: string; args: string[]; env?: Record<string, string> } | { url: string };

export interface SessionOptions {
  /** Options of `speculate run`. If unset, the plain client is launched. */
  run?: readonly string[];
  prompt?: string;
  /** Starts the terminal interface instead of one headless turn. */
  interactive?: boolean;
  shell?: 'bash' | 'zsh';
  servers?: Record<string, ServerEntry>;
  /** Denied command prefixes, and tools as `server/tool`. Every other call runs without a prompt. */
  deny?: { commands?: readonly string[]; tools?: readonly string[] };
  clientArgs?: readonly string[];
  env?: Record<string, string>;
  /** A command that receives the launch command as its arguments. */
  commandPrefix?: readonly string[];
  /** Called once the client's config is written, with the launch's whole environment. */
  beforeLaunch?(env: Record<string, string>): Promise<unknown>;
}

export interface ModelServer {
  url: string;
  /** The number of requests that the client has made. */
  readonly requestCount: number;
}

/** One real client and its scripted model. */
export interface ClientHarness {
  client: 'claude' | 'codex';
  /** For test titles, such as "codex with flat tools". */
  title: string;
  binary: string | undefined;
  /** Listens on loopback until the scope ends. */
  serveModel(scope: Scope, fixture: Fixture, conversation: Conversation): Promise<ModelServer>;
  /** Writes the client's config into `fixture`. `env` extends the fixture's environment and puts the client on PATH. */
  prepare(
    fixture: Fixture,
    model: ModelServer,
    options: SessionOptions,
  ): { args: string[]; env: Record<string, string> };
}

export interface Launch {
  argv: [string, ...string[]];
  env: Record<string, string>;
  conversation: Conversation;
  model: ModelServer;
  reportFile: string;
}

/** Starts the model and returns the command line of a session, for callers that supply a terminal or a pipe. */
export async function prepareSession(
  scope: Scope,
  harness: ClientHarness,
  fixture: Fixture,
  options: SessionOptions,
  script: Script,
): Promise<Launch> {
  const conversation = new Conversation(script);
  const model = await harness.serveModel(scope, fixture, conversation);
  const { args, env } = harness.prepare(fixture, model, options);
  await options.beforeLaunch?.({ ...fixture.env, ...env, ...options.env });
  const reportFile = join(fixture.root, 'report.json');
  rmSync(reportFile, { force: true });
  const run = ['run', harness.client, '--json-report', reportFile, ...(options.run ?? []), '--'];
  const argv: Launch['argv'] = options.run
    ? [process.execPath, getProgramPath('speculate'), ...run, ...args]
    : [harness.binary as string, ...args];
  argv.unshift(...(options.commandPrefix ?? []));
  return { argv, env: { ...fixture.env, ...env, ...options.env }, conversation, model, reportFile };
}

export interface Session {
  agent: Agent;
  exitCode: number | undefined;
  stdout: string;
  stderr: string;
  modelRequests: number;
  /** The text of `--json-report`, under `run`. */
  report: string | undefined;
}

/** Runs one headless session to its end, and rethrows any error of `script`. */
export async function runSession(
  scope: Scope,
  harness: ClientHarness,
  fixture: Fixture,
  options: SessionOptions,
  script: Script,
): Promise<Session> {
  const { argv, env, conversation, model, reportFile } = await prepareSession(scope, harness, fixture, options, script);
  const [file, ...args] = argv;
  const child = execa(file, args, { cwd: fixture.project, env, extendEnv: false, stdin: 'ignore', reject: false });
  scope.onTestFinished(() => void child.kill());
  const { exitCode, stdout, stderr } = await child;
  if (!conversation.outcome) throw new Error(`${harness.title} ended early with ${exitCode}:\n${stdout}\n${stderr}`);
  if ('error' in conversation.outcome) throw conversation.outcome.error;
  const report = existsSync(reportFile) ? readFileSync(reportFile, 'utf8') : undefined;
  return { agent: conversation.agent, exitCode, stdout, stderr, modelRequests: model.requestCount, report };
}
