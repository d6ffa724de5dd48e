import { existsSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import which from 'which';
import type { CallId } from '../../engine/events.ts';
import type { Failure } from '../../engine/failure.ts';
import { type Check, getCacheKey, type LineCheck, type ShellCall } from '../../engine/operation.ts';
import { isSameDirectory } from '../../platform/files.ts';
import { listActivatedDirectories, parseCheck } from '../../shell/shell-call.ts';
import { parseSimpleCommands } from '../../shell/simple-commands.ts';
import type { ShellAdapter } from '../client.ts';
import { InterceptionMonitor } from './interception-monitor.ts';
import type { CheckLookupHandler } from './lookup.ts';
import type { ShellEnvironmentCache } from './shell-environments.ts';
import { areInterchangeable, findCallsInScript, toleratesFunction } from './shell-pairing.ts';
import type { ShellRequest } from './shell-request.ts';
import { type ShellConnection, type ShellResponse, ShellServer } from './shell-server.ts';

/** A background call can return before its shell has started. The call remains a candidate for this long. */
const backgroundStartTimeoutMs = 10_000;
const probeCallId: CallId = 'environment-probe';

type RegisteredCall = Pick<ShellCall, 'line' | 'cwd' | 'checks' | 'background'>;

interface OpenShellCall extends RegisteredCall {
  id: CallId;
  /** The interceptable checks that have not been looked up yet, in the line's order. */
  pendingChecks: LineCheck[];
  needsHandshake: boolean;
  /** The call's shell has been identified, so the call is not a candidate for later handshakes. */
  isPaired: boolean;
  /** The handshakes of the shells for which the call was a candidate, by their `-c` argument. */
  handshakes: Map<string, ShellRequest>;
  /** The next message that the call's shell must send if interception works. */
  expectedMessage: 'handshake' | 'lookup' | undefined;
}

export interface ShellCallRegistryOptions {
  /** The host's private directory. */
  dir: string;
  adapter: ShellAdapter;
  environments: ShellEnvironmentCache;
  lookupHandler: CheckLookupHandler;
  /** Resolves once no cancelled job can collide with a real command. */
  waitForCancelledJobs(): Promise<void>;
  /** The environment of the agent's shell has become known. */
  onFirstShell(): void;
}

/** Pairs the agent's shells with open calls, selects the programs to intercept, and forwards lookups. */
export class ShellCallRegistry {
  readonly server: ShellServer;
  readonly monitor: InterceptionMonitor;
  readonly #options: ShellCallRegistryOptions;
  /** Every open shell call. While the pending marker exists, even a call that needs no handshake sends one. */
  readonly #calls = new Map<CallId, OpenShellCall>();

  constructor(options: ShellCallRegistryOptions) {
    this.#options = options;
    this.monitor = new InterceptionMonitor(options.adapter);
    this.server = new ShellServer(options.dir, (connection) => this.#handleRequest(connection));
  }

  /** Registers a call whose shell is about to start. */
  addCall(id: CallId, { line, cwd, checks, background }: RegisteredCall): void {
    const pendingChecks = checks.filter(({ isInterceptable }) => isInterceptable);
    const { adapter, environments, lookupHandler } = this.#options;
    const [first] = checks;
    // No job is started for a line's first check, so a single known check without a job needs no lookup.
    const isCertainMiss =
      checks.length === 1 && first && environments.hasCheck(first.check) && !lookupHandler.hasJob(first.check);
    const needsLookup =
      pendingChecks.length > 0 &&
      (!isCertainMiss || adapter.needsHandshake || this.monitor.hasFailed(getCacheKey(first.check)));
    const needsHandshake = needsLookup || !environments.hasShell || background === true;
    if (needsHandshake && !this.#calls.values().some((call) => call.needsHandshake || call.handshakes.size > 0))
      this.server.reclaimChannels();
    const expectedMessage = needsLookup && adapter.willIntercept?.({ id, line }) !== false ? 'handshake' : undefined;
    const state = { pendingChecks, needsHandshake, isPaired: false, handshakes: new Map() };
    this.#calls.set(id, { id, line, cwd, checks, background, expectedMessage, ...state });
    this.#updatePendingMarker();
  }

  /** Returns the miss reason if the call should have been intercepted and was not. */
  finishCall(id: CallId): Failure | undefined {
    const call = this.#calls.get(id);
    if (call?.background && !call.isPaired) setTimeout(() => this.removeCall(id), backgroundStartTimeoutMs).unref();
    else this.removeCall(id);
    const [lineCheck] = call?.pendingChecks ?? [];
    if (!lineCheck || !call?.expectedMessage) return undefined;
    return this.monitor.recordFailure(getCacheKey(lineCheck.check), `no ${call.expectedMessage} from the call's shell`);
  }

  removeCall(id: CallId): void {
    this.#calls.delete(id);
    this.#updatePendingMarker();
  }

  /** Captures the environment of `line`, one external command that `runLine` executes in the client's shell. */
  async probeEnvironment(line: string, cwd: string, runLine: () => Promise<unknown>): Promise<void> {
    const check = parseCheck(line, cwd, 'test') as Check;
    this.addCall(probeCallId, { line, cwd, checks: [{ check, isInterceptable: true, followsFileChange: false }] });
    await runLine().catch(() => {});
    // Without a lookup, as when the user has aliased the program, the handshake is the best estimate.
    const [handshake] = this.#calls.get(probeCallId)?.handshakes.values() ?? [];
    if (handshake && !this.#options.environments.hasShell)
      this.#updateEnvironments(() => this.#options.environments.recordShell(handshake));
    this.removeCall(probeCallId);
  }

  async #handleRequest(connection: ShellConnection): Promise<ShellResponse> {
    const { request } = connection;
    const { adapter } = this.#options;
    const calls = [...this.#calls.values()].filter((call) => adapter.matchesShellCall?.(request, call) ?? true);
    if (request.type === 'handshake') return this.#handleHandshake(calls, request);
    const candidates = adapter.matchesShellCall
      ? calls
      : calls.filter(({ handshakes }) => handshakes.has(request.script));
    for (const call of candidates) call.expectedMessage = undefined;
    return request.type === 'decline'
      ? this.#handleDecline(candidates, connection)
      : this.#handleLookup(candidates, connection);
  }

  async #handleHandshake(calls: readonly OpenShellCall[], request: ShellRequest): Promise<ShellResponse> {
    const { adapter, environments } = this.#options;
    const unpairedCalls = calls.filter(({ isPaired }) => !isPaired);
    const matches = adapter.matchesShellCall ? unpairedCalls : findCallsInScript(request.script, unpairedCalls);
    // Without a match the shell may belong to any call or to none, so no call is marked as paired.
    const hasMatch = adapter.matchesShellCall !== undefined || matches.some(({ line }) => line !== '');
    const candidates = hasMatch ? matches : unpairedCalls;
    const [first] = candidates;
    const { env } = request.context;
    // A shell that cannot list its environment is never served, so this counts as a missing handshake.
    if (!first || Object.keys(env).length === 0) return undefined;
    for (const call of candidates) {
      call.handshakes.set(request.script, request);
      call.expectedMessage = undefined;
    }
    const isUnambiguous = areInterchangeable(candidates);
    first.isPaired = hasMatch && isUnambiguous;
    this.#updatePendingMarker();

    // The probe's lookup follows at once, and no job should start before that lookup has corrected the environment.
    if (first.id !== probeCallId) this.#updateEnvironments(() => environments.recordShell(request));
    const programs = new Set<string>();
    for (const { line, pendingChecks } of candidates) {
      const path = [...listActivatedDirectories(line, request.cwd), env.PATH].join(delimiter);
      for (const { check } of pendingChecks) {
        const program = check.argv[0] as string;
        if (!isUnambiguous && !candidates.every((call) => toleratesFunction(call, program))) this.#bypassJob(check);
        // The shell's own "command not found" would name the file that defines the function.
        else if (isInstalled(check, path) && !/\s/.test(program)) programs.add(program);
      }
    }
    if (candidates.length === 1 && startsWithInterceptedCheck(first, programs)) first.expectedMessage = 'lookup';
    await this.#options.waitForCancelledJobs();
    return { programs: [...programs] };
  }

  async #handleLookup(candidates: readonly OpenShellCall[], connection: ShellConnection): Promise<ShellResponse> {
    const { request } = connection;
    const { environments, lookupHandler, waitForCancelledJobs } = this.#options;
    const isRequested = ({ check }: LineCheck) =>
      isDeepStrictEqual(check.argv, request.argv) && isSameDirectory(check.cwd, request.cwd);
    // The probe runs in the client's current directory, which the host does not know.
    const probeCall = candidates.find(({ id, line }) => id === probeCallId && line === request.argv.join(' '));
    const call = probeCall ?? candidates.find(({ pendingChecks }) => pendingChecks.some(isRequested));
    const lineCheck = probeCall?.pendingChecks[0] ?? call?.pendingChecks.find(isRequested);
    if (!call || !lineCheck) return undefined;
    const handshake = call.handshakes.get(request.script);
    if (handshake && request.isReproducible && listActivatedDirectories(call.line, handshake.cwd).length === 0)
      this.#updateEnvironments(() => environments.recordClientChanges(handshake, lineCheck.check, request.context.env));
    if (probeCall) return undefined;
    this.monitor.recordSuccess(getCacheKey(lineCheck.check));
    const alternatives = areInterchangeable(candidates)
      ? []
      : candidates.flatMap((candidate) => (candidate === call ? [] : candidate.checks.filter(isRequested)));
    if (
      alternatives.some(
        ({ check, maxLines }) => getCacheKey(check) !== getCacheKey(lineCheck.check) || maxLines !== lineCheck.maxLines,
      )
    ) {
      for (const { check } of [lineCheck, ...alternatives]) this.#bypassJob(check);
      await waitForCancelledJobs();
      return undefined;
    }
    call.pendingChecks.splice(call.pendingChecks.indexOf(lineCheck), 1);
    call.isPaired ||= candidates.length === 1;
    this.#updatePendingMarker();
    if (request.isReproducible) environments.recordLookup(lineCheck.check, request.context);
    const output = await lookupHandler.lookUp(call.id, lineCheck, connection);
    if (!output) await waitForCancelledJobs();
    return output;
  }

  async #handleDecline(candidates: readonly OpenShellCall[], connection: ShellConnection): Promise<undefined> {
    for (const { id, pendingChecks } of candidates) {
      if (id === probeCallId) continue;
      const declinedChecks = pendingChecks.filter(({ check }) => check.argv[0] === connection.request.argv[0]);
      for (const lineCheck of declinedChecks) await this.#options.lookupHandler.lookUp(id, lineCheck, connection);
    }
    await this.#options.waitForCancelledJobs();
  }

  #updateEnvironments(applyUpdate: () => void): void {
    if (!this.#options.environments.hasShell) setImmediate(this.#options.onFirstShell);
    applyUpdate();
  }

  #bypassJob(check: Check): void {
    this.#options.lookupHandler.cancelInPlaceJob(check, {
      reason: 'unclaimed',
      detail: 'concurrent calls were ambiguous',
    });
  }

  #updatePendingMarker(): void {
    this.server.setPendingMarker(
      this.#calls.values().some(({ needsHandshake, isPaired }) => needsHandshake && !isPaired),
    );
  }
}

function isInstalled({ argv: [program = ''], cwd }: Check, path: string): boolean {
  return which.sync(program.includes('/') ? resolve(cwd, program) : program, { path, nothrow: true }) !== null;
}

/** Whether the line is certain to reach one of `programs`: only `cd` comes before its first check. */
function startsWithInterceptedCheck({ line, cwd, pendingChecks }: OpenShellCall, programs: Set<string>): boolean {
  const check = pendingChecks[0]?.check;
  const command = parseSimpleCommands(line, cwd)?.find(({ argv }) => argv[0] !== 'cd');
  if (!check || !isDeepStrictEqual(command?.argv, check.argv)) return false;
  return programs.has(check.argv[0] as string) && existsSync(check.cwd);
}
