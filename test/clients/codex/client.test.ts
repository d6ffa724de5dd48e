// Sends hooks directly to the adapter, for states that a scripted session cannot reach deterministically.
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext, test, vi } from 'vitest';
import { CodexConfigCache, type ResolvedConfig } from '../../../src/clients/codex/config.ts';
import type { HookCall } from '../../../src/clients/codex/hooks.ts';
import { CodexClient } from '../../../src/clients/codex/session/client.ts';
import { Rollout } from '../../../src/clients/codex/session/rollout.ts';
import { isAutoApproved } from '../../../src/clients/codex/session/rules.ts';
import type { AgentEvent } from '../../../src/engine/events.ts';
import type { Check } from '../../../src/engine/operation.ts';
import type { ShellRequest } from '../../../src/host/checks/shell-request.ts';
import type { Host } from '../../../src/host/host.ts';
import { parseCheck } from '../../../src/shell/shell-call.ts';
import { createTempDirectory } from '../../harness/files.ts';

const createSandboxState = (network: string) => ({ permissionProfile: { type: 'managed', network } });

function createTestClient(
  context: TestContext,
  overrides: Partial<ResolvedConfig> = {},
  turnContext: object = { approval_policy: 'on-request' },
) {
  const cwd = createTempDirectory(context);
  const events: AgentEvent[] = [];
  const host = {
    observe: (event: AgentEvent) => events.push(event),
    log: { recordOverhead() {} },
  };
  const resolved = { codexHome: cwd, config: {}, layers: [], hooks: [], requirements: undefined, ...overrides };
  const configCache = new CodexConfigCache({ binary: 'codex', cwd }, Promise.resolve(resolved));
  const client = new CodexClient(host as unknown as Host, { binary: 'codex', cwd, configCache });
  const transcript_path = join(cwd, 'rollout.jsonl');
  const appendRecord = (type: string, payload: object) =>
    appendFileSync(transcript_path, `${JSON.stringify({ type, payload })}\n`);
  const commonFields = {
    session_id: 'root',
    thread: 'root',
    cwd,
    transcript_path,
    sandboxState: createSandboxState('restricted'),
  };
  const sendHook = (hook_event_name: string, fields: Partial<HookCall> = {}) =>
    client.handle({ ...commonFields, hook_event_name, ...fields });
  appendRecord('turn_context', turnContext);
  return {
    sendHook,
    appendRecord,
    listEventTypes: () => events.map(({ type }) => type),
    checkPermission: () => client.checkPermission(parseCheck('make test', cwd) as Check),
    startCall: (id: string, command: string, fields: Partial<HookCall> = {}) =>
      sendHook('PreToolUse', { tool_name: 'Bash', tool_use_id: id, tool_input: { command }, ...fields }),
    matchesShell: (id: string, line: string, isSandboxed: boolean, shell = { id, script: line }) =>
      client.matchesShellCall(
        {
          script: shell.script,
          context: { isSandboxed, env: { CODEX_TOOL_CALL_ID: shell.id } },
        } as unknown as ShellRequest,
        {
          id,
          line,
        },
      ),
  };
}

test('checks are denied once the approval policy requires approval for every command', async (context) => {
  const codex = createTestClient(context);
  await codex.sendHook('UserPromptSubmit');
  expect(await codex.checkPermission()).toMatchObject({ status: 'allowed' });
  codex.appendRecord('turn_context', { approval_policy: 'untrusted' });
  expect(await codex.checkPermission()).toEqual({ status: 'refused' });
});

test("no check is allowed by rule under an administrator's unknown rules", async (context) => {
  const codex = createTestClient(context, { requirements: {} });
  await codex.sendHook('UserPromptSubmit');
  expect(await codex.checkPermission()).toMatchObject({ status: 'no-rule' });
});

test('a lookup uses the sandbox of the requesting thread, whichever thread acted last', async (context) => {
  const codex = createTestClient(context);
  const subagent = { thread: 'sub', sandboxState: createSandboxState('enabled') };
  await codex.startCall('a', 'make test');
  await codex.startCall('b', 'ls', subagent);
  expect((await codex.checkPermission()).sandbox?.launcher).toContain(JSON.stringify(createSandboxState('restricted')));
  await codex.startCall('c', 'make test', subagent);
  expect(await codex.checkPermission()).toEqual({ status: 'refused' });
});

test('a line whose sandbox an approval may have extended is not served', async (context) => {
  const codex = createTestClient(context);
  await codex.startCall('a', 'make test');
  expect(codex.matchesShell('a', 'make test', true)).toBe(true);
  await codex.sendHook('PermissionRequest', { tool_input: { command: 'make test' } });
  expect(codex.matchesShell('a', 'make test', true)).toBe(false);
});

test('a command that was reported as denied is reported again if the rollout shows that it ran', async (context) => {
  const codex = createTestClient(context);
  await codex.startCall('a', 'git push');
  await codex.sendHook('PreModelRequest');
  await codex.sendHook('Stop');
  expect(codex.listEventTypes()).toEqual(['call-started', 'call-denied', 'turn-ended']);
  const item = { type: 'CommandExecution', id: 'a', status: 'completed', exit_code: 0 };
  codex.appendRecord('event_msg', { type: 'item_completed', item });
  await expect.poll(() => codex.listEventTypes().slice(3)).toEqual(['call-started', 'call-finished']);
});

test('a shell is paired by its call id, whatever its script is', async (context) => {
  const codex = createTestClient(context);
  await codex.startCall('a', 'make test');
  expect(codex.matchesShell('a', 'make test', true, { id: 'a', script: 'export A=1\nmake test\n: suffix' })).toBe(true);
  expect(codex.matchesShell('a', 'make test', true, { id: 'b', script: 'make test' })).toBe(false);
});

test('a rollout in an unknown format allows nothing, and is reported once', async (context) => {
  const codex = createTestClient(context, { config: { approval_policy: 'never' } }, { renamed_policy: 'untrusted' });
  await codex.sendHook('UserPromptSubmit');
  expect(await codex.checkPermission()).toMatchObject({ status: 'no-rule' });
  expect(await codex.sendHook('Stop')).toContain('no approval policy');
  expect(await codex.sendHook('Stop')).toBe(null);
});

test.for([
  { payload: { type: 'function_call', name: 'write_stdin', arguments: '{"chars":""}' }, writeCount: 0 },
  { payload: { type: 'function_call', name: 'write_stdin', arguments: '{"chars":"x"}' }, writeCount: 1 },
  { payload: { type: 'unknown_call' }, writeCount: 1 },
])('after $payload, running commands count as $writeCount writes', async ({ payload, writeCount }, context) => {
  const codex = createTestClient(context);
  await codex.startCall('a', 'psql one');
  await codex.startCall('b', 'psql two');
  codex.appendRecord('response_item', payload);
  const eventCount = codex.listEventTypes().length;
  const readSpy = vi.spyOn(Rollout.prototype, 'read');
  context.onTestFinished(() => readSpy.mockRestore());
  await codex.startCall('c', 'ls');
  expect(
    codex
      .listEventTypes()
      .slice(eventCount)
      .filter((type) => type === 'call-finished'),
  ).toHaveLength(writeCount);
  expect(readSpy).toHaveBeenCalledOnce();
});

test('a call to a server that is not wrapped counts as a write', async (context) => {
  const wrappedEntry = { command: 'speculate', args: ['wrap', '--', 'server'] };
  const codex = createTestClient(context, { config: { mcp_servers: { 'a-b': wrappedEntry } } });
  await codex.startCall('a', '', { tool_name: 'mcp__a_b__get' });
  expect(codex.listEventTypes()).toEqual([]);
  await codex.startCall('b', '', { tool_name: 'mcp__hosted__get' });
  expect(codex.listEventTypes()).toEqual(['call-started']);
});

test.each([
  [{}, true, true],
  [{}, false, false],
  [{ default_tools_approval_mode: 'approve' }, false, true],
  [{ default_tools_approval_mode: 'prompt' }, true, false],
  [{ default_tools_approval_mode: 'prompt', tools: { get: { approval_mode: 'writes' } } }, true, true],
  [{ default_tools_approval_mode: 'unknown' }, true, false],
  [{ enabled_tools: ['list'] }, true, false],
])('under %j, a tool with readOnlyHint %s is auto-approved: %s', (entry, hint, expected) =>
  expect(isAutoApproved(entry, 'get', hint)).toBe(expected),
);
