import { readFileSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import type { CallId } from '../../engine/events.ts';
import type { Failure } from '../../engine/failure.ts';
import type { Check, LineCheck } from '../../engine/operation.ts';
import type { CheckOutput } from '../../runner/runner.ts';
import type { ShellAdapter } from '../client.ts';
import type { ActiveJob, JobDispatcher } from '../job-dispatcher.ts';
import type { Permissions } from '../permissions.ts';
import type { SessionCheckJob } from './executor.ts';
import { findContextDifference } from './shell-environments.ts';
import type { ShellRequest } from './shell-request.ts';
import { outputRetentionMs, type ShellConnection } from './shell-server.ts';

/** Serves a shell's lookup from a job, if the job ran exactly as the real command would. */
export class CheckLookupHandler {
  readonly #dispatcher: JobDispatcher;
  readonly #adapter: ShellAdapter;
  readonly #permissions: Permissions;
  /** Retained because the shell may not have opened their output yet. */
  readonly #servedRuns = new Set<SessionCheckJob>();

  constructor(dispatcher: JobDispatcher, adapter: ShellAdapter, permissions: Permissions) {
    this.#dispatcher = dispatcher;
    this.#adapter = adapter;
    this.#permissions = permissions;
  }

  hasJob(check: Check): boolean {
    return this.#dispatcher.findJob(check) !== undefined;
  }

  /** Cancels the in-place job for `check`, which is about to run without a lookup and could collide with that job. */
  cancelInPlaceJob(check: Check, failure: Failure): void {
    const job = this.#dispatcher.findJob(check)?.job;
    if (job?.capabilities.writes === 'direct') this.#dispatcher.completeJob(job, failure);
  }

  /** Returns the output of the committed job, or `undefined` on a miss. */
  async lookUp(callId: CallId, lineCheck: LineCheck, connection: ShellConnection): Promise<CheckOutput | undefined> {
    const dispatcher = this.#dispatcher;
    const activeJob = dispatcher.findJob(lineCheck.check) as ActiveJob<SessionCheckJob> | undefined;
    const mismatch = activeJob && this.#findMismatch(activeJob.run, lineCheck, connection.request);
    if (mismatch) dispatcher.completeJob(activeJob.job, mismatch);
    const readyJob = (await dispatcher.lookUp(callId, lineCheck.check, connection.cancelled)) as typeof activeJob;
    if (!readyJob) return undefined;
    const result = await this.#commitJob(readyJob, lineCheck, connection).catch((): Failure => ({ reason: 'error' }));
    dispatcher.completeJob(readyJob.job, 'reason' in result ? result : undefined);
    if ('reason' in result) return undefined;
    this.#servedRuns.add(readyJob.run);
    setTimeout(() => this.#servedRuns.delete(readyJob.run) && readyJob.run.discard(), outputRetentionMs).unref();
    return result;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#servedRuns].map((run) => run.discard()));
    this.#servedRuns.clear();
  }

  #findMismatch(run: SessionCheckJob, { check }: LineCheck, request: ShellRequest): Failure | undefined {
    if (request.type === 'decline') return { reason: 'environment-changed', detail: 'a shell function or alias' };
    // A client may capture the two streams separately and merge them afterwards.
    const isMerged = request.hasMergedStreams || (check.sink === 'client' && check.streams === 'merged');
    if (!request.isReproducible || isMerged !== (check.streams === 'merged')) return { reason: 'streams' };
    return findContextDifference(run.context, request.context, this.#adapter.volatileEnv);
  }

  async #commitJob(
    { job, run }: ActiveJob<SessionCheckJob>,
    lineCheck: LineCheck,
    connection: ShellConnection,
  ): Promise<CheckOutput | Failure> {
    const { context } = connection.request;
    const { check, maxLines } = lineCheck;
    const mismatch = this.#findMismatch(run, lineCheck, connection.request);
    if (mismatch) return mismatch;
    const output = run.getOutput(context.descriptors);
    if ('reason' in output) return output;
    if (maxLines !== undefined && readFileSync(output.stdout, 'latin1').split('\n').length > maxLines) {
      return { reason: 'streams', detail: 'head could have stopped the real command early' };
    }
    const decision = await this.#permissions.authorizeJob(check, job.capabilities);
    if ('reason' in decision) return decision;
    if (context.isSandboxed !== Boolean(run.sandbox) || !isDeepStrictEqual(decision.sandbox, run.sandbox)) {
      return { reason: 'environment-changed', detail: 'sandbox' };
    }
    if (!(await connection.confirm(job.worktree as string))) return { reason: 'interrupted' };
    return (await run.commit()) ?? output;
  }
}
