import type { Check, Json, JsonObject } from '../../../engine/operation.ts';
import type { ShellContext } from '../../../host/checks/shell-request.ts';
import type { PermissionDecision } from '../../../host/client.ts';
import type { Host } from '../../../host/host.ts';
import { getErrorMessage } from '../../../util/errors.ts';
import { createVerifyError, invalidKindResponse, parseCheckKind, type VerifyResponse } from '../../../verify/tool.ts';
import { createNoVerifierResponse, findVerifier } from '../../../verify/verifier.ts';
import { runVerification } from '../../../verify/verify.ts';
import type { CodexConfigCache } from '../config.ts';
import { createClientSandbox, getSandboxCwd, probeLoginShell } from './sandbox.ts';
import type { CodexThread, ThreadTracker, ThreadUpdate } from './threads.ts';

/** A call of `prefetch_verify`, its cancellation, or a request that resolves when the turn ends. */
export type VerifyMessage =
  (ThreadUpdate & { verify: string; args: Json }) | { cancel: string } | { until: 'turn-ended' };

const useShellInstruction = 'Nothing was run. Run it with your shell tool.';

export interface VerifyHandlerOptions {
  host: Host;
  threads: ThreadTracker;
  configCache: CodexConfigCache;
  binary: string;
  checkPermission(check: Check): Promise<PermissionDecision>;
}

/** Codex cannot be made to call its shell tool, so this class applies Codex's rules and sandbox itself. */
export class VerifyCallHandler {
  readonly #options: VerifyHandlerOptions;
  readonly #openCalls = new Map<string, { controller: AbortController; response: Promise<VerifyResponse> }>();
  #turnEnd = Promise.withResolvers<null>();
  #hasProbedEnvironment = false;
  #loginShell: { key: string; context: Promise<ShellContext> } | undefined;

  constructor(options: VerifyHandlerOptions) {
    this.#options = options;
  }

  async handle(message: VerifyMessage): Promise<VerifyResponse | null> {
    if ('until' in message) return this.#turnEnd.promise;
    if ('cancel' in message) {
      const openCall = this.#openCalls.get(message.cancel);
      openCall?.controller.abort();
      return openCall?.response ?? null;
    }
    const controller = new AbortController();
    const thread = this.#options.threads.updateThread(message);
    const response = this.#runVerifyCall(message.verify, thread, message.args, controller.signal)
      .catch((error) => createVerifyError(`Speculate failed: ${getErrorMessage(error)}. ${useShellInstruction}`))
      .finally(() => this.#openCalls.delete(message.verify));
    this.#openCalls.set(message.verify, { controller, response });
    return response;
  }

  onTurnEnded(isInterrupted: boolean): void {
    if (isInterrupted) for (const { controller } of this.#openCalls.values()) controller.abort();
    this.#turnEnd.resolve(null);
    this.#turnEnd = Promise.withResolvers();
  }

  /** Lets a job start before the first call, in a session whose shells never connect to the host. */
  async probeEnvironment(thread: CodexThread): Promise<void> {
    if (this.#hasProbedEnvironment || !thread.sandboxState || !this.#options.host.checks?.needsEnvironmentProbe) return;
    this.#hasProbedEnvironment = true;
    await this.#getLoginContext(thread, thread.sandboxState);
  }

  async #runVerifyCall(id: string, thread: CodexThread, args: Json, signal: AbortSignal): Promise<VerifyResponse> {
    const { host, threads, configCache } = this.#options;
    const [kind, sandboxState] = [parseCheckKind(args), thread.sandboxState];
    if (!kind) return invalidKindResponse;
    if (!sandboxState) return createVerifyError(`Codex did not describe this thread's sandbox. ${useShellInstruction}`);
    const cwd = getSandboxCwd(sandboxState);
    const check = findVerifier(kind, cwd, host.settings.checks);
    if (!check) return createNoVerifierResponse(kind, cwd, host.settings.checks);
    const removeVerifyCall = threads.addVerifyCall(thread, check);
    try {
      const denialReason = await this.#findDenialReason(check, thread);
      if (denialReason)
        return createVerifyError(
          `The project's ${kind} command is \`${check.text}\`, and ${denialReason}. ${useShellInstruction}`,
        );
      // An allow rule disables the sandbox for the shell tool, but never for this tool.
      const binary = thread.codexExecutable ?? this.#options.binary;
      const sandbox = createClientSandbox(sandboxState, binary, (await configCache.get()).codexHome);
      const predictedContext = host.checks?.predictShellContext(check);
      // The environment that a sandboxed shell reported must not reach a command outside the sandbox.
      const context =
        predictedContext && (sandbox || !predictedContext.isSandboxed)
          ? predictedContext
          : await this.#getLoginContext(thread, sandboxState);
      return await runVerification(host, { id, check, cwd, context, sandbox, signal });
    } finally {
      removeVerifyCall();
    }
  }

  async #findDenialReason(check: Check, { approvalPolicy, rollout }: CodexThread): Promise<string | undefined> {
    const { host, checkPermission, configCache } = this.#options;
    const { status, hasUserHook } = await checkPermission(check);
    if (status === 'refused') return "Codex's rules forbid it or require approval";
    if (host.permissions.hasRun(check)) return undefined;
    if (hasUserHook) return "a hook in the user's config matches it, so it must first run through the shell tool";
    const policy = approvalPolicy ?? rollout?.approvalPolicy;
    const hasUnknownRules = status === 'no-rule' && (policy === undefined || (await configCache.get()).requirements);
    return hasUnknownRules
      ? "some of Codex's rules are unknown, so it must first run through the shell tool"
      : undefined;
  }

  #getLoginContext({ codexExecutable }: CodexThread, sandboxState: JsonObject): Promise<ShellContext> {
    const { host, configCache, binary } = this.#options;
    const key = JSON.stringify(sandboxState);
    if (this.#loginShell?.key === key) return this.#loginShell.context;
    const pendingContext = probeLoginShell({
      binary: codexExecutable ?? binary,
      sandboxState,
      flags: configCache.sessionFlags,
    });
    const assumeContext = (context: ShellContext) => {
      host.checks?.assumeShell(context);
      return context;
    };
    this.#loginShell = { key, context: pendingContext.then(assumeContext) };
    this.#loginShell.context.catch(() => (this.#loginShell = undefined));
    return this.#loginShell.context;
  }
}
