import { existsSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { execa } from 'execa';
import { describe, test } from 'vitest';
import type { Script } from '../../harness/agent.ts';
import { createClaudeHarness } from '../../harness/claude.ts';
import { codexHarnesses, createCodexHarness } from '../../harness/codex.ts';
import { writeFiles } from '../../harness/files.ts';
import { createFixture, readFiles } from '../../harness/fixture.ts';
import { listenForTest } from '../../harness/loopback.ts';
import { createMockServer } from '../../harness/mcp-server.ts';
import { requireProgram, requireTool } from '../../harness/requirements.ts';
import { type ClientHarness, prepareSession, runSession } from '../../harness/session.ts';
import { findHostPid, parseReport, readTrace, waitUntil, waitUntilReady } from '../../harness/trace.ts';
import { createCheckFixture, warmUpPredictor } from '../codex/harness.ts';

const run = ['--observe', 'proxy'];
const allHarnesses = [createClaudeHarness(), ...codexHarnesses];
const clientHarnesses = [createClaudeHarness(), createCodexHarness()];
const printHello: Script = async (agent) => void (await agent.shell('echo hello'));

describe('under --observe proxy', () => {
  test.for(allHarnesses)(
    '$title gets the same results as without Speculate, and no traffic is stored',
    async (harness, context) => {
      requireTool(context, harness.client, harness.binary);
      requireProgram(context, 'make');
      const [command, ...args] = createMockServer(context, { latencyMs: 0 }).command;
      const runScenario = async (run?: string[]) => {
        const fixture = createFixture(context, { Makefile: 'test:\n\t@sleep 0.2; cat value.dat; false\n' });
        const options = { run, prompt: 'a private wish', servers: { mock: { command, args } } };
        const session = await runSession(context, harness, fixture, options, async (agent) => {
          for (const value of ['1', '2 é😀']) {
            await agent.write('value.dat', `${value}\n`);
            await agent.shell('make test 2>&1');
          }
          await agent.mcp('mock', 'get_item', { id: 'item-1' });
          await agent.call({ kind: 'subagent', script: printHello });
        });
        const results = JSON.stringify(session.agent.results).replaceAll(fixture.root, '');
        return {
          fixture,
          session,
          outcome: [results, session.exitCode, session.modelRequests, readFiles(fixture.project)],
        };
      };
      const [baseline, relayed] = await Promise.all([runScenario(), runScenario(run)]);
      context.expect(relayed.session.stderr).toContain('(observe proxy)');
      context.expect(relayed.outcome).toEqual(baseline.outcome);
      context.expect(parseReport(relayed.session).observe).toEqual({ requested: 'proxy', active: 'proxy' });
      context.expect(relayed.session.stderr).not.toContain('stopped early');
      context.expect(JSON.stringify(readFiles(relayed.fixture.state))).not.toMatch(/private wish|dummy/);
    },
  );

  test.for(clientHarnesses)(
    '$title falls back to hooks if the route fails, and reports it',
    async (harness, context) => {
      requireTool(context, harness.client, harness.binary);
      const session = await runSession(context, addGateway(harness), createFixture(context), { run }, printHello);
      context.expect(parseReport(session).observe).toEqual({ requested: 'proxy', active: 'hooks' });
      context
        .expect(session.stderr)
        .toMatch(/\(observe hooks\).*observe proxy was requested, but .* cannot be reached/);
      context.expect(session.agent.results[0]?.output).toContain('hello');
    },
  );

  test.for(clientHarnesses)(
    '$title continues when the relay, then the host and launcher, are killed',
    async (harness, context) => {
      requireTool(context, harness.client, harness.binary);
      const pgrep = requireProgram(context, 'pgrep');
      const fixture = createFixture(context, { Makefile: 'test:\n\t@true\n' });
      const findRelayPid = async () =>
        Number((await execa(pgrep, ['-P', `${launcher.pid}`, '-f', 'bin/model-relay'])).stdout);
      const isObservationLost = () =>
        readTrace(fixture).some((entry) => entry.type === 'reset' && entry.reason === 'observation-lost');
      const session = { run, env: { CLAUDE_CODE_MAX_RETRIES: '10' } };
      const { argv, env, conversation } = await prepareSession(context, harness, fixture, session, async (agent) => {
        await agent.shell('make test');
        // Kills the relay during a command, because the scripted model cannot respond to one request twice.
        const waiting = agent.shell('touch waiting; until [ -e go ]; do sleep 0.05; done');
        await waitUntil(fixture, () => existsSync(join(fixture.project, 'waiting')));
        process.kill(await findRelayPid(), 'SIGKILL');
        await waitUntil(fixture, isObservationLost);
        writeFiles(fixture.project, { go: '' });
        await waiting;
        process.kill(findHostPid(fixture), 'SIGKILL');
        launcher.kill('SIGKILL');
        await printHello(agent);
      });
      const options = { cwd: fixture.project, env, extendEnv: false, stdin: 'ignore', reject: false } as const;
      const launcher = execa(argv[0], argv.slice(1), options);
      // The client has the launcher's pipes, so this waits for both.
      await launcher;
      context.expect(conversation.outcome).toEqual({});
      context.expect(conversation.agent.results[2]?.output).toContain('hello');
    },
  );

  test.for([
    { style: 'code', transport: 'websocket', streamSignals: true },
    { style: 'flat', transport: 'sse', streamSignals: true },
    { style: 'code', transport: 'websocket', streamSignals: false },
  ] as const)(
    'a command that codex is still streaming over $transport starts a job: $streamSignals',
    async (variant, context) => {
      const { streamSignals } = variant;
      const fixture = await createCheckFixture(context, 'true\nrare-test: test');
      const config = join(fixture.root, 'config.json');
      writeFiles(fixture.root, { 'config.json': JSON.stringify({ streamSignals }) });
      const isLaunched = () =>
        readTrace(fixture).some((entry) => entry.type === 'launch' && JSON.stringify(entry.work).includes('rare-test'));
      const launchedEarly: boolean[] = [];
      const onInputStreamed = async (input: string) => {
        if (!input.includes('rare-test')) return;
        // Without signals, the stream stays open until the job that the last edit started has finished.
        await (streamSignals ? waitUntil(fixture, isLaunched) : waitUntilReady(fixture)).catch(console.error);
        launchedEarly.push(isLaunched());
      };
      const harness = createCodexHarness({ ...variant, onInputStreamed });
      const session = await runSession(
        context,
        harness,
        fixture,
        { run: [...run, '--config', config] },
        async (agent) => {
          await warmUpPredictor(agent);
          await agent.write('value.dat', '1\n');
          context.expect((await agent.shell('make rare-test')).output).toBe('1\n');
        },
      );
      context.expect([parseReport(session).observe.active, launchedEarly]).toEqual(['proxy', [streamSignals]]);
    },
  );
});

/** Adds a gateway that drops requests without credentials, and redirects the others to the model. */
function addGateway(harness: ClientHarness): ClientHarness {
  return {
    ...harness,
    async serveModel(scope, fixture, conversation) {
      const model = await harness.serveModel(scope, fixture, conversation);
      const origin = model.url;
      const server = createServer(({ headers, url, socket }, response) => {
        if (headers.upgrade) response.writeHead(426).end();
        else if (!headers.authorization && !headers['x-api-key']) socket.destroy();
        else response.writeHead(307, { location: origin + url }).end();
      });
      return Object.assign(model, { url: await listenForTest(scope, server) });
    },
  };
}
