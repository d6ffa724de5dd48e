import type { AgentEvent, CallId, ServerInfo, ToolInfo } from '../../engine/events.ts';
import type { Job, JobId } from '../../engine/job.ts';
import type { McpRead } from '../../engine/operation.ts';
import type { ReadSettings } from '../../engine/settings.ts';
import type { HostConnection, ReadSource } from '../../mcp/prefetch/host-connection.ts';
import type { RunOutcome } from '../../runner/runner.ts';
import type { ActiveJob, JobDispatcher, JobRun } from '../job-dispatcher.ts';
import type { Permissions } from '../permissions.ts';

interface ReadRun extends JobRun {
  readonly source: ReadSource | undefined;
}

export interface SessionReadsOptions {
  dispatcher: JobDispatcher;
  permissions: Permissions;
  /** The session's `Settings.servers`. Each wrapper adds the entry for its server. */
  serverSettings: Record<string, ReadSettings>;
  hasStatsTool: boolean;
  openCalls: ReadonlyMap<CallId, unknown>;
  /** Returns `Client.readSource`, which replaces every wrapper's source. */
  getClientSource(): ReadSource | undefined;
  getStats(): object;
  /** Reports a wrapper's event to the host. */
  observe(event: AgentEvent): void;
}

/** Routes each prefetch to the source that is connected to its server, and serves lookups of reads. */
export class SessionReads {
  readonly #options: SessionReadsOptions;
  readonly #servers = new Map<string, ServerInfo>();
  /** By server name. A subagent may have a second instance of a server; the most recently called one is used. */
  readonly #wrapperSources = new Map<string, ReadSource>();
  #statsServer: string | undefined;
  #wrapperCount = 0;

  constructor(options: SessionReadsOptions) {
    this.#options = options;
  }

  observe(event: AgentEvent): void {
    if (event.type === 'server-changed') this.#servers.set(event.server.name, event.server);
  }

  findServer(server: string): ServerInfo | undefined {
    return this.#servers.get(server);
  }

  /** Returns the entry for `tool` in the latest tool list of `server`. */
  findTool(server: string, tool: string): ToolInfo | undefined {
    return this.findServer(server)?.tools.find(({ name }) => name === tool);
  }

  findSource(server: string): ReadSource | undefined {
    return this.#options.getClientSource() ?? this.#wrapperSources.get(server);
  }

  /** Connects the wrapper of `server`. The wrapper's events and lookups are ignored if the client serves reads. */
  attach(source: ReadSource, { server, settings }: { server: string; settings: ReadSettings }): HostConnection {
    const { serverSettings, hasStatsTool, openCalls, getClientSource, getStats, observe } = this.#options;
    const isActive = getClientSource() === undefined;
    if (isActive) {
      serverSettings[server] = settings;
      this.#statsServer ??= server;
    }
    // Call ids are unique only within one wrapper.
    const prefix = `${++this.#wrapperCount}/`;
    return {
      offersStats: hasStatsTool && isActive && this.#statsServer === server,
      observe: (event) => {
        if (!isActive) return;
        if (event.type === 'server-changed') this.#wrapperSources.set(event.server.name, source);
        if (event.type === 'call-started' && event.call.kind === 'mcp')
          this.#wrapperSources.set(event.call.server, source);
        observe('id' in event ? { ...event, id: prefix + event.id } : event);
      },
      lookUp: async (callId, read) => (isActive ? this.lookUp(source, prefix + callId, read) : undefined),
      getStats: async () => getStats(),
      close: async () => {
        for (const [name, registeredSource] of this.#wrapperSources)
          if (registeredSource === source) this.#wrapperSources.delete(name);
        for (const id of openCalls.keys())
          if (id.startsWith(prefix)) observe({ type: 'call-finished', id, failed: true });
      },
    };
  }

  startJob(job: Job, read: McpRead): ReadRun {
    const source = this.findSource(read.server);
    let state: 'authorizing' | 'sent' | 'discarded' = 'authorizing';
    const sendPrefetch = async (): Promise<RunOutcome> => {
      const decision = await this.#options.permissions.authorizeJob(read, job.capabilities);
      if ('reason' in decision) return { failure: decision };
      if (!source || state === 'discarded') return { failure: { reason: 'interrupted' } };
      state = 'sent';
      return source.fetch(job.id, read);
    };
    return {
      source,
      done: sendPrefetch().catch(() => ({ failure: { reason: 'observation-lost' } })),
      async discard() {
        if (state === 'sent') source?.drop(job.id);
        state = 'discarded';
      },
    };
  }

  /** Returns the job whose result, stored in `source`, serves the call, or `undefined` on a miss. */
  async lookUp(source: ReadSource, callId: CallId, read: McpRead): Promise<JobId | undefined> {
    const { dispatcher, permissions } = this.#options;
    const activeJob = dispatcher.findJob(read) as ActiveJob<ReadRun> | undefined;
    if (activeJob && activeJob.run.source !== source)
      dispatcher.completeJob(activeJob.job, { reason: 'server-changed' });
    const readyJob = await dispatcher.lookUp(callId, read);
    if (!readyJob) return undefined;
    const decision = await permissions.authorizeJob(read, readyJob.job.capabilities);
    const failure = 'reason' in decision ? decision : undefined;
    dispatcher.completeJob(readyJob.job, failure);
    return failure ? undefined : readyJob.job.id;
  }
}
