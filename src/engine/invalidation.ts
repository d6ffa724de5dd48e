import type { ServerInfo } from './events.ts';
import type { Failure } from './failure.ts';
import type { Job } from './job.ts';
import { findLookup, type LiveJob } from './job-state.ts';
import { type Call, getCacheKey, listOperations, type ShellCall } from './operation.ts';
import type { Observation } from './predictor.ts';

export interface InvalidationContext {
  /** Returns the worktree that contains `path`. */
  findWorktree(path: string): string | undefined;
  findServer(name: string): ServerInfo | undefined;
}

type WorktreeFinder = InvalidationContext['findWorktree'];

/** A `Failure` discards the job, `'revalidate'` validates its files, and `undefined` leaves the job unchanged. */
type Invalidation = Failure | 'revalidate' | undefined;

export function isDocumentationFile(path: string): boolean {
  return /\.(mdx?|txt|rst)$/i.test(path);
}

/** Returns the paths that `call` changes, or `'any'` if `call` changes unspecified files. */
export function getChangedPaths(call: Call): readonly string[] | 'any' {
  switch (call.kind) {
    case 'edit':
      return call.paths.length > 0 ? call.paths : 'any';
    case 'shell':
      return call.effect === 'files' ? (call.paths ?? 'any') : [];
    case 'subagent':
      return call.readOnly ? [] : 'any';
    default:
      return [];
  }
}

export function findFirstChangedPath(call: Call): string | undefined {
  const paths = getChangedPaths(call);
  return paths === 'any' ? undefined : paths[0];
}

/** Whether `call` changes a file other than documentation in `worktree`, or anywhere if `worktree` is undefined. */
export function changesCode(call: Call, worktree?: string, findWorktree?: WorktreeFinder): boolean {
  const paths = getChangedPaths(call);
  const isInWorktree = (path: string) => worktree === undefined || findWorktree?.(path) === worktree;
  if (paths === 'any') return call.kind !== 'shell' || isInWorktree(call.cwd);
  return paths.some((path) => !isDocumentationFile(path) && isInWorktree(path));
}

/** Whether `call` may change the responses of an MCP server. */
export function isWrite(call: Call): boolean {
  return call.kind === 'mcp' ? !call.readOnly : call.kind === 'shell' && call.effect !== 'none';
}

/** Whether `call` may change state that no worktree snapshot covers: a database, a service or an external file. */
export function hasExternalEffects(call: Call, findWorktree: WorktreeFinder): boolean {
  return call.kind === 'edit' ? call.paths.some((path) => findWorktree(path) === undefined) : isWrite(call);
}

/** Returns the effect of `event` on `job`. This only ends jobs early: a lookup still validates every check. */
export function findInvalidation(event: Observation, job: LiveJob, context: InvalidationContext): Invalidation {
  const { operation } = job.prediction;
  if (event.type === 'reset')
    return event.reason === 'environment-changed' && operation.kind === 'read' ? undefined : { reason: event.reason };
  if (operation.kind === 'read') return findReadInvalidation(event, operation.server, context);
  const invalidation = findCheckInvalidation(event, job, context.findWorktree);
  if (typeof invalidation === 'object' || job.capabilities.writes !== 'direct') return invalidation;
  // The user may have changed external state: "the database is up now, try again".
  if (event.type === 'prompt' && !findLookup(job)) return { reason: 'prompt' };
  return mayChangeExternalState(event, job, context.findWorktree) ? { reason: 'side-effect' } : invalidation;
}

function findCheckInvalidation(event: Observation, job: LiveJob, findWorktree: WorktreeFinder): Invalidation {
  switch (event.type) {
    case 'call-streaming':
    case 'call-started':
      if (!changesCode(event.call, job.worktree, findWorktree) || survivesChange(job, event.type, event.call))
        return undefined;
      return { reason: 'edit', detail: findFirstChangedPath(event.call) };
    case 'call-finished':
      return isWrite(event.call) || getChangedPaths(event.call).length > 0 ? 'revalidate' : undefined;
    case 'files-changed':
      return event.paths.some((path) => findWorktree(path) === job.worktree) ? 'revalidate' : undefined;
    default:
      return undefined;
  }
}

/** A job with a read set that is ready, looked up or part of `call` is revalidated once the change is complete. */
function survivesChange(job: LiveJob, eventType: 'call-streaming' | 'call-started', call: Call): boolean {
  // The model streams its next call while the agent is still waiting for this job.
  if (findLookup(job) && eventType === 'call-streaming') return true;
  if (job.capabilities.validation !== 'read-set') return false;
  return job.state.name !== 'running' || listOperations(call).map(getCacheKey).includes(job.key);
}

/**
 * Whether `event` may change external state that `job`, which is not isolated, depends on. A served check does not run
 * and so changes nothing. The engine handles a check that misses.
 */
function mayChangeExternalState(event: Observation, job: Job, findWorktree: WorktreeFinder): boolean {
  if (event.type !== 'call-started' && event.type !== 'call-finished') return false;
  const { call } = event;
  if (!hasExternalEffects(call, findWorktree)) return false;
  if (call.kind !== 'shell' || call.checks.length === 0) return true;
  if (event.type === 'call-started') return !hasOnlyLookupsBefore(call, job);
  return (
    call.leadingCheckCount !== undefined || !call.checks.every(({ check }) => event.served.has(getCacheKey(check)))
  );
}

/** Whether the line has only interceptable checks before the check of `job`, or up to its end. */
function hasOnlyLookupsBefore({ checks, leadingCheckCount = Number.POSITIVE_INFINITY }: ShellCall, job: Job): boolean {
  for (const [index, { check, isInterceptable }] of checks.entries()) {
    if (index >= leadingCheckCount || !isInterceptable) return false;
    if (getCacheKey(check) === job.key) return true;
  }
  return leadingCheckCount > checks.length;
}

function findReadInvalidation(event: Observation, server: string, context: InvalidationContext): Failure | undefined {
  const isLocal = (context.findServer(server)?.location ?? 'local') === 'local';
  switch (event.type) {
    case 'prompt':
    case 'turn-ended':
      return { reason: event.type };
    case 'server-changed':
      return event.server.name === server ? { reason: 'server-changed' } : undefined;
    case 'call-started':
    case 'call-finished':
      if (isWrite(event.call)) return { reason: 'write' };
      return isLocal && getChangedPaths(event.call).length > 0 ? { reason: 'edit' } : undefined;
    case 'files-changed':
      return isLocal ? { reason: 'edit' } : undefined;
    default:
      return undefined;
  }
}
