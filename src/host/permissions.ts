import type { Failure } from '../engine/failure.ts';
import type { Capabilities } from '../engine/job.ts';
import { type Call, type Check, listOperations, type McpRead, type Operation, toMcpRead } from '../engine/operation.ts';
import type { Settings } from '../engine/settings.ts';
import { toHashedFileName } from '../platform/git.ts';
import { getCommandFamily } from '../shell/command-family.ts';
import { formatRedactedCommand } from '../stats/redaction.ts';
import type { GrantRecord, GrantStore } from '../store/grants.ts';
import type { PermissionDecision, PermissionSource } from './client.ts';
import type { WorktreeResolver } from './worktrees.ts';

const inferredGrantsNotice =
  'speculate: calls that were approved and ran here may now be executed speculatively, although no rule allows them. ' +
  '`speculate allow --list` shows these grants and `--remove` revokes them; "rulesOnly" in the config turns this off.';

export interface PermissionOptions {
  settings: Settings;
  grants: GrantStore;
  worktrees: WorktreeResolver;
  /** Returns `undefined` under standalone `wrap`. */
  getClient(): PermissionSource | undefined;
  getServerIdentity(server: string): string;
}

/** Decides what may be executed speculatively, from the client's decisions and earlier real calls. */
export class Permissions {
  readonly #options: PermissionOptions;
  /** Keys of the checks that ran in this session, however approved, and of grant records that could not be stored. */
  readonly #sessionKeys = new Set<string>();
  readonly #deniedCommands = new Set<string>();

  constructor(options: PermissionOptions) {
    this.#options = options;
  }

  /** Records that `call` passed every rule, hook and dialog. */
  recordExecution(call: Call): void {
    if (call.kind === 'mcp') {
      this.#storeRecord({ kind: 'used-server', server: call.server });
      if (call.readOnly && !this.#options.getClient()) this.#storeRecord(this.#createReadRecord(toMcpRead(call)));
    }
    for (const check of listOperations(call)) {
      if (check.kind !== 'check') continue;
      this.#storeRecord({ kind: 'check-ran' });
      this.#sessionKeys.add(getFamilyKey(check)).add(getInvocationKey(check)).add(`in ${check.cwd}`);
      this.#deniedCommands.delete(getInvocationKey(check));
    }
  }

  /** The denial applies to the command with any filter or redirect. */
  recordDenial(call: Call): void {
    for (const check of listOperations(call))
      if (check.kind === 'check') this.#deniedCommands.add(getInvocationKey(check));
  }

  /** Whether a command with the arguments and inline variables of `check` has run in this session. */
  hasRun(check: Check): boolean {
    return this.#sessionKeys.has(getInvocationKey(check));
  }

  /** Unlike a dialog's approval, a classifier's approval persists across sessions. */
  recordClassifierApproval(call: Call): void {
    const { grants, settings } = this.#options;
    for (const operation of settings.rulesOnly ? [] : listOperations(call))
      void grants.record(this.#createApprovalRecord(operation));
  }

  /** Applies the rules that need no request to the client. */
  findDenial(operation: Operation, capabilities: Capabilities): Failure | undefined {
    const { grants, settings, worktrees } = this.#options;
    if (operation.kind === 'read') {
      if (this.#options.getClient())
        return this.#requireRecord({ kind: 'used-server', server: operation.server }, 'server not used yet');
      if (settings.rulesOnly) return createDenial('rulesOnly');
      return this.#requireRecord(this.#createReadRecord(operation), 'not called here yet');
    }
    if (this.#deniedCommands.has(getInvocationKey(operation))) return createDenial('the command was denied');
    if (!worktrees.isInWorkspaceRepository(operation.cwd) && !this.#sessionKeys.has(`in ${operation.cwd}`))
      return createDenial('another repository');
    if (capabilities.writes === 'direct' && !grants.has({ kind: 'in-place', family: getCommandFamily(operation) })) {
      return { reason: 'unavailable', detail: 'not allowed to run in place' };
    }
    return this.#requireRecord({ kind: 'check-ran' }, 'no check has run here yet');
  }

  /** Called before a job starts, and again before the job is served. */
  async authorizeJob(operation: Operation, capabilities: Capabilities): Promise<PermissionDecision | Failure> {
    const client = this.#options.getClient();
    const decision = (await client?.checkPermission(operation).catch(() => undefined)) ?? {
      status: client ? 'refused' : 'no-rule',
    };
    const failure = this.findDenial(operation, capabilities) ?? (client && this.#findClientDenial(operation, decision));
    if (!failure && decision.status === 'no-rule') this.#showNoticeOnce(client);
    return failure ?? decision;
  }

  #findClientDenial(operation: Operation, { status, hasUserHook }: PermissionDecision): Failure | undefined {
    if (status === 'refused') return { reason: 'not-permitted' };
    if (hasUserHook && (operation.kind === 'read' || !this.hasRun(operation)))
      return createDenial('a user hook matches the call');
    if (status === 'allowed') return undefined;
    if (this.#options.settings.rulesOnly) return createDenial('rulesOnly');
    if (operation.kind === 'check' && this.#sessionKeys.has(getFamilyKey(operation))) return undefined;
    return this.#options.grants.has(this.#createApprovalRecord(operation))
      ? undefined
      : createDenial('not approved here yet');
  }

  #createApprovalRecord(operation: Operation): GrantRecord {
    if (operation.kind === 'check')
      return { kind: 'approved-check', family: getCommandFamily(operation), command: formatRedactedCommand(operation) };
    const mode = this.#options.getClient()?.permissionMode ?? '';
    return { kind: 'approved-read', server: operation.server, tool: operation.tool, mode };
  }

  #createReadRecord({ server, tool }: McpRead): GrantRecord {
    const identity = toHashedFileName(this.#options.getServerIdentity(server));
    return { kind: 'called-read', identity, tool, name: server };
  }

  #storeRecord(record: GrantRecord): void {
    const { grants } = this.#options;
    void grants.record(record).then(() => grants.has(record) || this.#sessionKeys.add(JSON.stringify(record)));
  }

  #hasRecord(record: GrantRecord): boolean {
    return this.#options.grants.has(record) || this.#sessionKeys.has(JSON.stringify(record));
  }

  /** Only real calls create `record`, and no client rule does, so its absence is not reported as a denial. */
  #requireRecord(record: GrantRecord, detail: string): Failure | undefined {
    return this.#hasRecord(record) ? undefined : { reason: 'no-guess', detail };
  }

  #showNoticeOnce(client: PermissionSource | undefined): void {
    if (this.#hasRecord({ kind: 'approvals-explained' }) || (client && !client.notifyUser)) return;
    this.#storeRecord({ kind: 'approvals-explained' });
    if (client) client.notifyUser?.(inferredGrantsNotice);
    else console.error(inferredGrantsNotice);
  }
}

function createDenial(detail: string): Failure {
  return { reason: 'not-permitted', detail };
}

function getFamilyKey(check: Check): string {
  return `family ${getCommandFamily(check)}`;
}

function getInvocationKey({ argv, env }: Check): string {
  return JSON.stringify([argv, env]);
}
