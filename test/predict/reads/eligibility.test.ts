import { describe, expect, test } from 'vitest';
import type { ServerInfo, ToolInfo } from '../../../src/engine/events.ts';
import { findArgumentExclusion, getEligibility, isRead } from '../../../src/engine/reads/eligibility.ts';
import { defaultSettings, type ReadSettings } from '../../../src/engine/settings.ts';

const createReadTool = (name: string, ...params: string[]): ToolInfo => ({ name, readOnly: true, params });
const createReadSettings = (reads: Partial<ReadSettings>) => ({
  ...defaultSettings,
  reads: { ...defaultSettings.reads, ...reads },
});

function isEligible(
  tool: ToolInfo,
  reads: Partial<ReadSettings> = {},
  serverOverrides: Partial<ServerInfo> = {},
): boolean {
  const server: ServerInfo = { name: 'any', identity: 'any', location: 'remote', tools: [tool], ...serverOverrides };
  return getEligibility(server, tool, createReadSettings(reads)).eligible;
}

test.each([
  createReadTool('get_file_contents', 'owner', 'repo', 'path'),
  createReadTool('query-docs', 'libraryId', 'query'),
  createReadTool('resolve-library-id', 'libraryName'),
  createReadTool('get_next_release', 'project'),
  createReadTool('list_workflow_runs', 'repo'),
  createReadTool('read_file', 'filename'),
  createReadTool('get_status', 'id'),
  createReadTool('list_teams'),
])('$name is eligible', (tool) => {
  expect(isEligible(tool)).toBe(true);
});

test.each([
  createReadTool('sequentialthinking', 'thought', 'thoughtNumber'),
  createReadTool('trigger-long-running-operation', 'duration', 'steps'),
  createReadTool('get-env'),
  createReadTool('wait_for', 'text'),
  createReadTool('get_job', 'id', 'timeoutMs'),
  createReadTool('select_page', 'pageId'),
  createReadTool('open_devtools'),
  createReadTool('reveal_in_devtools', 'uid'),
  createReadTool('receive_message', 'queue'),
  createReadTool('get_report', 'id', 'filename'),
  createReadTool('export_design', 'id', 'outputPath'),
  createReadTool('take_screenshot'),
  createReadTool('get_current_selection'),
  createReadTool('list_console_messages'),
  createReadTool('replace_symbol', 'name', 'body'),
])('$name is ineligible despite its read-only hint', (tool) => {
  expect(isEligible(tool)).toBe(false);
  expect(isEligible(tool, { allow: ['*'] })).toBe(false);
  expect(isEligible(tool, { allow: [tool.name] })).toBe(true);
});

test('no tool is eligible on a server that controls a browser', () => {
  const tool = createReadTool('get_devtools_comments', 'id');
  expect(isEligible(tool, {}, { tools: [tool, { name: 'browser_click', readOnly: false }] })).toBe(false);
});

test('a mislabelled writer counts as a write, and a denied read does not', () => {
  expect(isRead('any', createReadTool('replace_symbol'), defaultSettings)).toBe(false);
  expect(isRead('any', createReadTool('get_item'), createReadSettings({ deny: ['get_item'] }))).toBe(true);
});

test('without a schema, the arguments determine the exclusion reason', () => {
  const call = { kind: 'read', server: 'any', tool: 'get_job' } as const;
  expect(findArgumentExclusion({ ...call, args: { id: 1, wait: true } })).toContain('wait');
  expect(findArgumentExclusion({ ...call, args: { id: 1 } })).toBeUndefined();
});

describe('the config', () => {
  const hinted = createReadTool('get_item', 'id');
  const unhinted = { ...hinted, readOnly: false };

  test.each<[string, ToolInfo, Partial<ReadSettings>, boolean]>([
    ['annotated needs the hint', unhinted, {}, false],
    ['the allow list replaces the hint', unhinted, { allow: ['get_*'] }, true],
    ['strict needs the allow list', hinted, { mode: 'strict' }, false],
    ['strict accepts a tool on the allow list', hinted, { mode: 'strict', allow: ['get_*'] }, true],
    ['off overrides the allow list', hinted, { mode: 'off', allow: ['get_item'] }, false],
    ['the deny list overrides the allow list', hinted, { deny: ['*item'], allow: ['get_item'] }, false],
    ['a lifetime of 0 disables prefetching', hinted, { lifetimeMsByTool: { get_item: 0 } }, false],
  ])('%s', (_, tool, reads, expected) => {
    expect(isEligible(tool, reads)).toBe(expected);
  });

  test('a hosted connector needs the allow list', () => {
    expect(isEligible(hinted, {}, { location: 'connector' })).toBe(false);
    expect(isEligible(hinted, { allow: ['get_*'] }, { location: 'connector' })).toBe(true);
  });
});
