import type { CallId } from '../engine/events.ts';
import type { Check, Json, Operation } from '../engine/operation.ts';
import type { ReadSource } from '../mcp/prefetch/host-connection.ts';
import type { ClientSandbox, Launch } from '../runner/runner.ts';
import type { ShellContext, ShellRequest } from './checks/shell-request.ts';

/** The client's decision if the agent made the call now. */
export interface PermissionDecision {
  /** `no-rule`: a dialog or a classifier would decide. `refused`: denied, an explicit "ask" rule matches, or unknown. */
  status: 'allowed' | 'no-rule' | 'refused';
  /** A user hook matches the call and would not run for a job. */
  hasUserHook?: boolean;
  /** The sandbox in which a check would run. */
  sandbox?: ClientSandbox;
}

interface UserNotifier {
  /** Shows one line to the user, and not to the model. */
  notifyUser?(text: string): void;
}

/** The client's permission rules. */
export interface PermissionSource extends UserNotifier {
  checkPermission(operation: Operation): Promise<PermissionDecision>;
  /** A classifier's approval of a read is valid only in the mode in which the approval was given. */
  readonly permissionMode?: string;
}

/** How the client starts its shells. A plain bash or zsh needs no member. */
export interface ShellAdapter extends UserNotifier {
  /** Whether `shell` runs `call`. For a client that identifies its shells; the default is in shell-pairing.ts. */
  matchesShellCall?(shell: ShellRequest, call: { id: CallId; line: string }): boolean;
  /** False if the adapter will bypass interception for `call`, so that no interception failure is reported. */
  willIntercept?(call: { id: CallId; line: string }): boolean;
  /** False if no call of this client can look up `check`. */
  canLookUp?(check: Check): boolean;
  /** Names a restriction that applies to commands with the environment `env`, and that a job would bypass. */
  findRestriction?(env: ShellContext['env']): string | undefined;
  /** Returns `env` without the values that the client sets only for particular command lines. */
  normalizeEnvironment?(env: ShellContext['env']): ShellContext['env'];
  /** Returns the client's name and version, for a notification. */
  getVersion?(): Promise<string>;
  /** Matches the names of variables whose values differ in every call. */
  readonly volatileEnv?: RegExp;
  /** True if the adapter uses the handshake to distinguish a check that runs from one that was denied. */
  readonly needsHandshake?: boolean;
  /** Set while the client has a sandbox that only the client can enter. Checks then run in place or not at all. */
  readonly launch?: Launch;
}

/** The adapter for one agent client. The adapter reports events through `Host.observe`. */
export interface Client extends PermissionSource, ShellAdapter {
  /** Set if the adapter observes and serves every MCP call. Wrappers then only relay. */
  readonly readSource?: ReadSource;
  /** Handles a message from another process of the same adapter. */
  handle?(message: Json): Promise<Json>;
}
