import * as fc from 'fast-check';
import { expect, it } from 'vitest';
import type { Decision } from '../../src/engine/decisions.ts';
import { Engine } from '../../src/engine/engine.ts';
import type { EngineEvent } from '../../src/engine/events.ts';
import { capabilitiesByMode, type ExecutionMode, type Job } from '../../src/engine/job.ts';
import { type Call, getCacheKey, listOperations, type Operation } from '../../src/engine/operation.ts';
import { defaultMaxConcurrentChecks } from '../../src/engine/scheduling.ts';
import { defaultSettings } from '../../src/engine/settings.ts';
import { ModelState } from '../../src/predict/model-state.ts';
import { createPredictors } from '../../src/predict/predictors.ts';
import { createCheckPredictor, createShellCall, worktreePath } from './harness.ts';

const lines = ['npm test', 'npm run lint', 'npx tsc', 'npm run build'];
const editCall: Call = { kind: 'edit', paths: [`${worktreePath}/a.ts`] };
const scriptCall = createShellCall('./reset-db.sh');
const calls = [
  editCall,
  editCall,
  scriptCall,
  createShellCall('ls'),
  ...[...lines, 'npm run lint && npm test'].map((line) => createShellCall(line)),
];
const actions = [
  'start',
  'start',
  'lookup',
  'lookup',
  'end',
  'end',
  'stream',
  'finish',
  'finish',
  'fail',
  'serve',
  'cancel',
  'prompt',
  'tick',
] as const;
const stepArbitrary = fc.record({
  action: fc.constantFrom(...actions),
  choice: fc.nat(99),
  ms: fc.constantFrom(0, 0, 10, 500, 500, 3000, 400_000),
});

/** An agent and an executor that perform arbitrary actions in any order, and assert the engine's invariants. */
class EngineModel {
  hitCount = 0;
  readonly #engine: Engine;
  readonly #executionMode: ExecutionMode;
  readonly #jobs = new Map<
    number,
    { job: Job; state: 'running' | 'joined' | 'ready' | 'committing'; isStale: boolean }
  >();
  readonly #openCalls = new Map<string, Call>();
  readonly #lookups = new Map<number, Operation>();
  #now = 0;
  #lastId = 0;

  constructor(executionMode: ExecutionMode, usesFixedPredictor: boolean) {
    const findWorktree = () => worktreePath;
    const [settings, workspace] = [defaultSettings, new ModelState()];
    const predictorOptions = {
      settings,
      workspace,
      getServerModelState: () => workspace,
      listProjectChecks: () => [],
      useLowEffort: () => false,
      findWorktree,
    };
    const predictors = usesFixedPredictor ? [createCheckPredictor(...lines)] : createPredictors(predictorOptions);
    this.#executionMode = executionMode;
    this.#engine = new Engine({
      clock: () => this.#now,
      settings,
      predictors,
      getCapabilities: () => capabilitiesByMode[executionMode],
      findWorktree,
      record() {},
    });
    this.#send({ type: 'session-started', cwd: worktreePath });
  }

  applyAction(action: (typeof actions)[number], choice: number, ms: number): void {
    const chooseItem = <T>(items: Iterable<T>) => [...items].find((_, i, all) => i === choice % all.length);
    const chooseJob = (...states: string[]) =>
      chooseItem([...this.#jobs.values()].filter(({ state }) => states.includes(state)));
    const [id, call] = chooseItem(this.#openCalls) ?? [];
    const newId = ++this.#lastId;
    const nextCall = chooseItem(calls) as Call;
    this.#now += ms;
    this.#send({ type: 'tick' });
    if (action === 'stream') this.#send({ type: 'call-streaming', id: String(newId), call: nextCall });
    if (action === 'prompt') this.#send({ type: 'turn-ended' }, { type: 'prompt', text: 'Go on.' });
    if (action === 'start') {
      this.#openCalls.set(String(newId), nextCall);
      const invalidatesJobs =
        (nextCall === editCall && this.#executionMode !== 'tracked') ||
        (nextCall === scriptCall && this.#executionMode === 'in-place');
      for (const jobRecord of this.#jobs.values()) jobRecord.isStale ||= invalidatesJobs;
      this.#send({ type: 'call-started', id: String(newId), call: nextCall });
    }
    const operation = call && chooseItem(listOperations(call));
    if (action === 'lookup' && id && operation) {
      this.#lookups.set(newId, operation);
      this.#send({ type: 'lookup-started', lookupId: newId, call: id, operation });
    }
    if (action === 'end' && id) {
      this.#openCalls.delete(id);
      this.#send({ type: 'call-finished', id, failed: choice % 2 === 0 });
    }
    if (action === 'cancel') this.#send({ type: 'lookup-cancelled', lookupId: chooseItem(this.#lookups.keys()) ?? 0 });
    const jobRecord = action === 'serve' ? chooseJob('committing') : chooseJob('running', 'joined');
    if (!jobRecord) return;
    if (action === 'fail')
      this.#send({ type: 'job-failed', job: jobRecord.job.id, failure: { reason: choice % 2 ? 'stale' : 'tainted' } });
    if (action === 'finish') {
      jobRecord.state = 'ready';
      this.#send({ type: 'job-finished', job: jobRecord.job.id });
    }
    if (action === 'serve') this.#serveJob(jobRecord.job);
  }

  endSession(): void {
    this.#send({ type: 'reset', reason: 'session-ended' });
    for (const { job, state } of this.#jobs.values()) if (state === 'committing') this.#serveJob(job);
    expect([this.#jobs.size, this.#lookups.size, this.#engine.jobs.length]).toEqual([0, 0, 0]);
  }

  #serveJob(job: Job): void {
    this.#jobs.delete(job.id);
    this.#send({ type: 'job-served', job: job.id });
  }

  #send(...events: EngineEvent[]): void {
    for (const decision of this.#engine.handleEvents(...events)) this.#verifyDecision(decision);
    const jobRecord = [...this.#jobs.values()];
    const countJobs = (...states: string[]) => jobRecord.filter(({ state }) => states.includes(state)).length;
    assertInvariant(new Set(jobRecord.map(({ job }) => job.key)).size === jobRecord.length, 'one job for each check');
    assertInvariant(countJobs('running') <= defaultMaxConcurrentChecks, 'jobs respect the concurrency limit');
    assertInvariant(
      this.#executionMode !== 'in-place' || countJobs('running', 'joined') <= 1,
      'in-place jobs never overlap',
    );
    assertInvariant(this.#engine.nextDeadline > this.#now, 'no deadline has passed');
    assertInvariant(
      countJobs('running', 'joined', 'ready') === 0 || Number.isFinite(this.#engine.nextDeadline),
      'jobs have deadlines',
    );
  }

  #verifyDecision(decision: Decision): void {
    if (decision.type === 'miss')
      return void assertInvariant(this.#lookups.delete(decision.lookupId), 'a lookup has one response');
    const { job } = decision;
    if (decision.type === 'start') {
      assertInvariant(![...this.#openCalls.values()].includes(editCall), 'nothing starts during an edit');
      this.#jobs.set(job.id, { job, state: 'running', isStale: false });
      return;
    }
    const jobRecord = this.#jobs.get(job.id);
    assertInvariant(
      jobRecord !== undefined && jobRecord.state !== 'committing',
      'a decision concerns a live job that is not committing',
    );
    if (decision.type === 'cancel') this.#jobs.delete(job.id);
    if (decision.type === 'join') jobRecord.state = 'joined';
    if (decision.type !== 'serve') return;
    const requestedOperation = this.#lookups.get(decision.lookupId);
    assertInvariant(
      requestedOperation !== undefined && getCacheKey(requestedOperation) === job.key,
      'a job serves the operation that was looked up',
    );
    assertInvariant(jobRecord.state === 'ready' && !jobRecord.isStale, 'only a finished, fresh job is served');
    this.#lookups.delete(decision.lookupId);
    jobRecord.state = 'committing';
    this.hitCount++;
  }
}

function assertInvariant(condition: boolean, invariant: string): asserts condition {
  if (!condition) throw new Error(`Invariant violated: ${invariant}`);
}

it.each(['tracked', 'untracked', 'in-place'] as const)(
  'maintains its invariants for %s jobs in any order of events',
  async (executionMode) => {
    let hitCount = 0;
    await fc.assert(
      fc.property(
        fc.boolean(),
        fc.array(stepArbitrary, { maxLength: 80, size: 'max' }),
        (usesFixedPredictor, steps) => {
          const model = new EngineModel(executionMode, usesFixedPredictor);
          for (const { action, choice, ms } of steps) model.applyAction(action, choice, ms);
          model.endSession();
          hitCount += model.hitCount;
        },
      ),
      { seed: 11, numRuns: 300 },
    );
    expect(hitCount).toBeGreaterThan(5);
  },
);
