import type { Failure } from '../engine/failure.ts';
import { getErrorMessage } from '../util/errors.ts';
import {
  type ActiveRun,
  type CheckOutput,
  type CheckSpec,
  interruptedFailure,
  type RunOutcome,
  type RunResult,
} from './runner.ts';

/** Owns the run of one check and then its result. Every method may be called before the run has started. */
export class CheckJob {
  readonly done: Promise<RunOutcome>;
  readonly #abortController = new AbortController();
  #run: ActiveRun | undefined;
  #result: RunResult | undefined;
  #failure: Failure | undefined;
  #isPromoted = false;
  #disposal: Promise<void> | undefined;

  constructor(startRun: (signal: AbortSignal) => ActiveRun | Promise<ActiveRun | Failure>) {
    this.done = Promise.try(startRun, this.#abortController.signal)
      .then((run) => ('reason' in run ? run : this.#waitForResult(run)))
      .catch((error): Failure => ({ reason: 'error', detail: getErrorMessage(error) }))
      .then((result) => {
        if ('reason' in result) {
          this.#failure = result;
          return { failure: result };
        }
        this.#result = result;
        return { cpuMs: result.cpuMs };
      });
  }

  promote(): void {
    this.#isPromoted = true;
    this.#run?.promote();
  }

  getSlowdown(): number | undefined {
    return this.#run?.getSlowdown?.();
  }

  async validate(): Promise<Failure | undefined> {
    return this.#failure ?? (this.#result?.dependencies ?? this.#run)?.validate();
  }

  async commit(): Promise<Failure | undefined> {
    await this.done;
    return this.#failure ?? this.#result?.writeSet.commit();
  }

  getOutput(descriptors: CheckSpec['descriptors']): CheckOutput | Failure {
    return this.#failure ?? this.#result?.output.getFiles(descriptors) ?? interruptedFailure;
  }

  /** Stops the run and disposes of its result. Resolves once every process has exited. Idempotent. */
  discard(): Promise<void> {
    this.#abortController.abort();
    this.#disposal ??= this.done.then(async () => {
      this.#failure = interruptedFailure;
      await Promise.all([this.#run?.terminated, this.#result?.[Symbol.asyncDispose]()]);
    });
    this.#failure ??= interruptedFailure;
    return this.#disposal;
  }

  #waitForResult(run: ActiveRun): Promise<RunResult | Failure> {
    this.#run = run;
    if (this.#isPromoted) run.promote();
    return run.result;
  }
}
