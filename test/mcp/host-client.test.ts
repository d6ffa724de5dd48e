import { setImmediate } from 'node:timers/promises';
import { beforeEach, expect, test, vi } from 'vitest';
import { clients } from '../../src/clients/registry.ts';
import { defaultSettings } from '../../src/engine/settings.ts';
import { createServerRegistration } from '../../src/host/ipc/connect.ts';
import { createRequest } from '../../src/mcp/jsonrpc/message.ts';
import { type HostBinding, HostClient, type HostConnector } from '../../src/mcp/prefetch/host-client.ts';

beforeEach(() => {
  for (const name of ['SPECULATE_SESSION', 'SPECULATE_NEEDS_HOST', 'CLAUDE_CODE_SESSION_ID', 'CLAUDE_PROJECT_DIR']) {
    vi.stubEnv(name, undefined);
  }
  return () => vi.unstubAllEnvs();
});

/** Connects a `HostClient` to fake hosts. Each host logs `<host name> <event type>`. */
async function connectToFakeHosts() {
  const log: string[] = [];
  const stoppedSessions = new Set<string | undefined>();
  const createBinding = (session?: string): HostBinding => ({
    session,
    isClosed: () => stoppedSessions.has(session),
    connection: {
      offersStats: false,
      observe: ({ type }) => void log.push(`${session ?? 'embedded'} ${type}`),
      lookUp: async () => undefined,
      getStats: async () => ({}),
      close: async () => {},
    },
  });
  const connector: HostConnector = {
    createServerRegistration,
    connectToSessionHost: async (_options, _source, session) => createBinding(session),
    startEmbeddedHost: async () => createBinding(),
  };
  const options = {
    serverName: 'tracker',
    settings: defaultSettings,
    cwd: '/',
    clients: clients.map(({ mcp }) => mcp),
    loadHostConnector: async () => connector,
  };
  const client = new HostClient(options, { command: ['tracker'] }, { fetch: async () => ({ result: '' }), drop() {} });
  await client.connect();
  client.enqueueEvent(({ server }) => ({ type: 'server-changed', server: { ...server, tools: [] } }));
  return {
    stoppedSessions,
    startCall(id: string, _meta = {}) {
      client.updateSession(createRequest(id, 'tools/call', JSON.stringify({ _meta })));
      const call = { kind: 'mcp', server: 'tracker', tool: 'get_item', args: {}, readOnly: true } as const;
      client.enqueueEvent(() => ({ type: 'call-started', id, call }));
    },
    finishCall: (id: string) => client.enqueueEvent(() => ({ type: 'call-finished', id, failed: false })),
    /** Returns the entries since the previous call, after the scheduled flush. */
    readLog: () => setImmediate().then(() => log.splice(0)),
  };
}

const codexMeta = { sessionId: 'a', 'x-codex-turn-metadata': {} };

test.for<[string, Record<string, string>, object]>([
  ['claude-a', { CLAUDE_CODE_SESSION_ID: 'a', CLAUDE_PROJECT_DIR: '/' }, {}],
  ['embedded', { CLAUDE_CODE_SESSION_ID: 'a' }, {}],
  ['codex-a', {}, codexMeta],
  ['embedded', {}, { sessionId: 'a' }],
  ['explicit', { SPECULATE_SESSION: 'explicit' }, codexMeta],
])('selects the host %s for the environment %j and _meta %j', async ([expectedHost, env, meta]) => {
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  const { startCall, readLog } = await connectToFakeHosts();
  startCall('1', meta);
  expect((await readLog()).slice(-2)).toEqual([`${expectedHost} server-changed`, `${expectedHost} call-started`]);
});

test('replaces a lost host only when no call is open', async () => {
  const { stoppedSessions, startCall, finishCall, readLog } = await connectToFakeHosts();
  startCall('1', codexMeta);
  await readLog();
  stoppedSessions.add('codex-a');
  startCall('2');
  expect(await readLog()).toEqual(['codex-a call-started']);
  finishCall('1');
  finishCall('2');
  startCall('3');
  expect((await readLog()).slice(2)).toEqual(['embedded server-changed', 'embedded call-started']);
});

test('does not start an embedded host for an explicit session', async () => {
  vi.stubEnv('SPECULATE_SESSION', 'explicit');
  const { stoppedSessions, startCall, readLog } = await connectToFakeHosts();
  await readLog();
  stoppedSessions.add('explicit');
  startCall('1');
  expect(await readLog()).toEqual([]);
});
