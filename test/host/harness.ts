import { join } from 'node:path';
import { vi } from 'vitest';
import { Engine } from '../../src/engine/engine.ts';
import { capabilitiesByMode, type Job } from '../../src/engine/job.ts';
import type { Call, McpRead, Operation } from '../../src/engine/operation.ts';
import { defaultSettings, type Settings } from '../../src/engine/settings.ts';
import type { Client, PermissionDecision } from '../../src/host/client.ts';
import { JobDispatcher, type JobRun } from '../../src/host/job-dispatcher.ts';
import { Permissions } from '../../src/host/permissions.ts';
import { WorktreeResolver } from '../../src/host/worktrees.ts';
import { GrantStore } from '../../src/store/grants.ts';
import { createFixedPredictor } from '../engine/harness.ts';
import { createTempDirectory, type Scope } from '../harness/files.ts';

export const read: McpRead = { kind: 'read', server: 'tracker', tool: 'get_item', args: { id: 1 } };
export const readCall: Call = { ...read, kind: 'mcp', readOnly: true };

/** A client whose permission decision the test sets. */
export class ScriptedClient implements Client {
  decision: PermissionDecision | Error = { status: 'allowed' };
  permissionMode = 'auto';
  readonly notifications: string[] = [];

  async checkPermission(): Promise<PermissionDecision> {
    if (this.decision instanceof Error) throw this.decision;
    return this.decision;
  }

  notifyUser(text: string): void {
    this.notifications.push(text);
  }
}

/** Creates a workspace with a nested repository in `vendor`. `createPermissions` always uses the same `grants`. */
export function createWorkspaceFixture(scope: Scope) {
  const cwd = createTempDirectory(scope, { '.git/HEAD': '', 'vendor/.git/HEAD': '' });
  const baseSettings = {
    ...defaultSettings,
    state: { ...defaultSettings.state, path: join(createTempDirectory(scope), 'state') },
  };
  const grants = new GrantStore(baseSettings, cwd);
  // Records are saved asynchronously, and must be complete before the directory is deleted.
  const recordSpy = vi.spyOn(grants, 'record');
  scope.onTestFinished(async () => void (await Promise.all(recordSpy.mock.results.map(({ value }) => value))));
  const createPermissions = (client?: Client, overrides: Partial<Settings> = {}) =>
    new Permissions({
      settings: { ...baseSettings, ...overrides },
      grants,
      worktrees: new WorktreeResolver(cwd),
      getClient: () => client,
      getServerIdentity: String,
    });
  return { cwd, grants, createPermissions };
}

/** Creates a dispatcher and an engine that predicts `operation` at every event. `discards` collects the reasons. */
export function createDispatcherFixture(scope: Scope, operation: Operation, startRun: (job: Job) => JobRun) {
  const discards: string[] = [];
  const engine = new Engine({
    clock: () => performance.now(),
    settings: defaultSettings,
    predictors: [createFixedPredictor([{ operation, probability: 1, expectedMs: 1000, jobMs: 1000, rationale: '' }])],
    getCapabilities: () => capabilitiesByMode.untracked,
    findWorktree: () => '/worktree',
    record: (entry) => entry.type === 'discard' && discards.push(entry.reason),
  });
  const dispatcher = new JobDispatcher(engine, startRun);
  scope.onTestFinished(() => dispatcher.close());
  return { engine, dispatcher, discards };
}
