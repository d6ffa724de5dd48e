import { describe, expect, it } from 'vitest';
import type { EngineEvent, ServerInfo } from '../../src/engine/events.ts';
import { findInvalidation } from '../../src/engine/invalidation.ts';
import type { LiveJob } from '../../src/engine/job-state.ts';
import type { Call, McpRead } from '../../src/engine/operation.ts';
import { createCheckPredictor, createFixedPredictor, createShellCall, EngineHarness, worktreePath } from './harness.ts';

const filesChanged: EngineEvent = { type: 'files-changed', paths: [`${worktreePath}/a.ts`] };

describe('a prefetched read', () => {
  const read: McpRead = { kind: 'read', server: 'tracker', tool: 'get_item', args: { id: 1 } };
  const call: Call = { ...read, kind: 'mcp', readOnly: true };

  function createPrefetchedHarness(location: ServerInfo['location'] = 'remote'): EngineHarness {
    const harness = new EngineHarness({
      predictors: [createFixedPredictor([{ operation: read, probability: 1, expectedMs: 1500, rationale: '' }])],
    });
    const tools = [{ name: read.tool, readOnly: true }];
    harness.send({ type: 'server-changed', server: { name: read.server, identity: '', location, tools } });
    return harness.think();
  }

  it('is invalidated by a prompt during a turn', () => {
    const harness = createPrefetchedHarness();
    harness.send({ type: 'prompt', text: 'I have just closed it.' });
    expect(harness.discards).toEqual(['prompt']);
  });

  it.each([createShellCall('git push'), { ...call, tool: 'update_item', readOnly: false }])(
    'is invalidated for the duration of a $kind write',
    (write) => {
      const harness = createPrefetchedHarness();
      harness.send({ type: 'call-started', id: 'x', call: write });
      expect([harness.discards, harness.think().jobs]).toEqual([['write'], []]);
      harness.send({ type: 'call-finished', id: 'x', failed: false });
      expect(harness.jobs).toEqual([read.tool]);
    },
  );

  it('is invalidated by the end of a concurrent write', () => {
    const job = createPrefetchedHarness().engine.jobs[0] as LiveJob;
    const finishEvent = {
      type: 'call-finished',
      id: 'x',
      call: createShellCall('git push'),
      failed: false,
      ms: 1,
    } as const;
    const context = { findWorktree: () => worktreePath, findServer: () => undefined };
    expect(findInvalidation({ ...finishEvent, served: new Set() }, job, context)).toEqual({ reason: 'write' });
  });

  it.each([
    ['rm -rf .next && npm run dev', 'remote', true],
    ['rm -rf .next && npm run dev', 'local', false],
    ['npm install && npm start', 'remote', true],
    ['npm install && npm start', 'local', false],
    ['npm test && npm run dev', 'remote', true],
    ['npm test && npm run dev', 'local', true],
  ] as const)(
    'while `%s` runs in the background, is prefetched from a %s server: %s',
    (line, location, isPrefetched) => {
      const harness = createPrefetchedHarness(location);
      harness.send({ type: 'call-started', id: 'x', call: createShellCall(line) });
      expect(harness.jobs).toEqual([]);
      harness.send({ type: 'call-backgrounded', id: 'x' });
      expect(harness.jobs).toEqual(isPrefetched ? [read.tool] : []);
    },
  );

  it('is invalidated by a change on disk only if its server is local', () => {
    const harnesses = [createPrefetchedHarness('local'), createPrefetchedHarness('remote')];
    for (const harness of harnesses) harness.send(filesChanged);
    expect(harnesses.map(({ discards }) => discards)).toEqual([['edit'], []]);
  });

  it('is suppressed after a denial, until the real call has run', () => {
    const harness = createPrefetchedHarness();
    harness.send({ type: 'call-denied', id: 'x', call });
    expect(harness.runCall(createShellCall('ls')).think().jobs).toEqual([]);
    expect(harness.runCall(call).jobs).toEqual([read.tool]);
  });
});

describe("a check's job", () => {
  const predictors = [createCheckPredictor('npm test')];

  it('expires five minutes after finishing', () => {
    const harness = new EngineHarness({ predictors }).think(300_000);
    expect(harness.discards).toEqual([]);
    expect(harness.think(2000).discards).toEqual(['expired']);
  });

  it('is discarded at its deadline', () => {
    const harness = new EngineHarness({ predictors, getJobMs: () => Number.POSITIVE_INFINITY });
    expect(harness.think(60_000).discards).toEqual(['deadline']);
  });

  it('is revalidated when the watcher reports a change in its worktree', () => {
    const { engine } = new EngineHarness({ predictors });
    expect(engine.handleEvents({ type: 'files-changed', paths: ['/elsewhere/a.ts'] })).toEqual([]);
    expect(engine.handleEvents(filesChanged)).toMatchObject([{ type: 'revalidate' }]);
  });

  it('that runs in place is cancelled by a line that starts with another check', () => {
    const harness = new EngineHarness({ predictors, executionMode: 'in-place' });
    harness.send({ type: 'call-started', id: 'x', call: createShellCall('npm run lint && npm test') });
    expect(harness.discards).toEqual(['collision']);
  });
});
