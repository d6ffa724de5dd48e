import { type Check, type CheckClass, getCacheKey, type Operation } from '../engine/operation.ts';
import type { Settings } from '../engine/settings.ts';
import type { ShellContext } from '../host/checks/shell-request.ts';
import type { Client, PermissionDecision } from '../host/client.ts';
import type { Host } from '../host/host.ts';
import { openSession } from '../host/ipc/election.ts';
import { findWorktree } from '../platform/git.ts';
import { getCommandFamily } from '../shell/command-family.ts';
import { parseCheck } from '../shell/shell-call.ts';
import { quoteWord } from '../util/text.ts';
import { EditDetector } from './edit-detector.ts';
import { createVerifyError, invalidKindResponse, parseCheckKind, type VerifyResponse } from './tool.ts';
import { createNoVerifierResponse, findVerifier } from './verifier.ts';
import { runVerification } from './verify.ts';

export interface StandaloneVerifier {
  call(args: unknown, signal: AbortSignal): Promise<VerifyResponse>;
  close(): Promise<void>;
}

/** Starts the verify tool for a client without an adapter: no permission rules, and edits detected only on disk. */
export async function openStandaloneVerifier(
  cwd: string,
  settings: Settings,
  bubblewrapPaths: readonly string[],
): Promise<StandaloneVerifier> {
  const createClient = (host: Host) => new StandaloneClient(host, cwd);
  const session = `serve-${crypto.randomUUID()}`;
  const sessionHandle = await openSession({ session, name: 'serve', cwd, settings, bubblewrapPaths, createClient });
  const { host, client } = sessionHandle.hosting as { host: Host; client: StandaloneClient };
  const context: ShellContext = {
    env: process.env as Record<string, string>,
    umask: process.umask(),
    descriptors: { stdout: 'file', stderr: 'file' },
    isSandboxed: false,
  };
  host.checks?.assumeShell(context);
  let callCount = 0;
  const editDetector = new EditDetector(findWorktree(cwd) ?? cwd, (paths) => {
    const id = `edit-${++callCount}`;
    host.observe({ type: 'call-started', id, call: { kind: 'edit', paths } });
    host.observe({ type: 'call-finished', id, failed: false });
  });
  return {
    async call(args, signal) {
      const kind = parseCheckKind(args);
      if (!kind) return invalidKindResponse;
      const check = client.findPermittedCheck(kind);
      if (check)
        return editDetector.withCheckRunning(() =>
          runVerification(host, { id: `call-${++callCount}`, check, cwd, context, signal }),
        );
      const projectCheck = findVerifier(kind, cwd, settings.checks);
      return projectCheck
        ? createNotPermittedResponse(projectCheck)
        : createNoVerifierResponse(kind, cwd, settings.checks);
    },
    async close() {
      await Promise.all([editDetector.close(), sessionHandle.close()]);
    },
  };
}

/** Replaces a client's permission rules: only a command that the user pinned or allowed may run. */
class StandaloneClient implements Client {
  readonly #host: Host;
  readonly #cwd: string;

  constructor(host: Host, cwd: string) {
    this.#host = host;
    this.#cwd = cwd;
  }

  findPermittedCheck(kind: CheckClass): Check | undefined {
    const { grants, settings } = this.#host;
    const projectCheck = findVerifier(kind, this.#cwd, settings.checks);
    if (settings.checks.pin[kind] !== undefined) return projectCheck;
    const isAllowed = (check?: Check) =>
      check?.class === kind && grants.has({ kind: 'in-place', family: getCommandFamily(check) });
    if (isAllowed(projectCheck)) return projectCheck;
    const commands = grants.list().flatMap((grant) => (grant.kind === 'in-place' && grant.command) || []);
    return commands.map((command) => parseCheck(command, this.#cwd)).findLast(isAllowed);
  }

  canLookUp(check: Check): boolean {
    try {
      const permittedCheck = this.findPermittedCheck(check.class);
      return permittedCheck !== undefined && getCacheKey(permittedCheck) === getCacheKey(check);
    } catch {
      // The grants file is corrupt, which a call of the tool reports.
      return false;
    }
  }

  async checkPermission(operation: Operation): Promise<PermissionDecision> {
    return { status: operation.kind === 'check' && this.canLookUp(operation) ? 'allowed' : 'refused' };
  }

  matchesShellCall(): boolean {
    return false;
  }
}

function createNotPermittedResponse({ class: kind, text }: Check): VerifyResponse {
  const allowHint = kind === 'build' ? '' : `run \`speculate allow ${quoteWord(text)}\` in the project, or `;
  return createVerifyError(
    `The project's ${kind} command is \`${text}\`, and the user has neither pinned nor allowed it. Nothing was run. ` +
      `Run the command with your shell tool, or ask the user to ${allowHint}set checks.pin.${kind} in Speculate's config.`,
  );
}
