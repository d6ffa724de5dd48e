import { getReadSettings, type Settings } from '../../engine/settings.ts';
import { getCredentialsKey } from '../../mcp/oauth/credentials-file.ts';
import type { JsonObject } from '../../util/json.ts';
import type { RemoteServer } from '../launch/wrapping.ts';
import type { ConfigFile } from './config-file.ts';
import type { ConfigChange, RecordOwner, SetupRecord, SkippedServer } from './record.ts';

/** The part of a client's definition that `on`, `sync`, `off` and `status` use. */
export interface SetupClient extends RecordOwner {
  /** The name of the client's executable, and its name in arguments and JSON output. */
  name: string;
  createInstaller(binary: string): Promise<Installer>;
}

/** An HTTP server in a client's config. `url` and `headers` may contain unexpanded variables. */
export interface RegisteredRemote {
  name: string;
  url: string;
  headers: Record<string, string>;
  hasStaticToken: boolean;
}

export interface PlanRequest {
  record: SetupRecord;
  settings: Settings;
  cwd: string;
  /** Returns the parsed `file` without Speculate's changes. */
  readBaseline(file: string): JsonObject;
}

/** The expected state of a client's config. */
export interface InstallPlan {
  /** The plugin, hooks and variables. Only `on` applies these. */
  managedChanges: ConfigChange[];
  servers: ServerCandidate[];
  skipped: SkippedServer[];
  /** Whether servers are wrapped at all. */
  wrapsServers: boolean;
  /** The reason that no check can be served. */
  checksUnavailableReason?: string;
  /** The reason that the client runs none of Speculate's hooks. Nothing is predicted in that case. */
  hooksUnavailableReason?: string;
  isolationUnavailableReason?: string;
  /** Whether the user has trusted Speculate's hooks. Undefined if the client does not require trust. */
  trusted?: boolean;
  /** The files that the plan depends on. */
  sourceFiles: string[];
  /** The config key that holds the MCP servers. */
  serversKey: string;
  /** Writes the files that the client's config refers to, except for the launcher, into `SetupRecord.dir`. */
  writeFiles(skipped: readonly SkippedServer[]): void;
}

/** The client-specific operations of `on`, `sync` and `off`. */
export interface Installer {
  /** Shell assignments with which the launcher starts `wrap`, so that the wrapper finds its session's host. */
  wrapperVariables: string;
  getConfigFile(path: string): ConfigFile;
  createPlan(request: PlanRequest): Promise<InstallPlan>;
  /** Applies `change` by a client-specific method. Returns false to fall back to `ConfigFile.write`. */
  apply?(change: ConfigChange, text: string): Promise<boolean>;
  /** Repairs the file after a kill during `apply`. `text` is the file's content before `change`. */
  recover?(change: ConfigChange, text: string): Promise<void>;
  /** Calls `revertEdits`, which removes `change` from its file, and does any client-specific cleanup. */
  revert(change: ConfigChange, revertEdits: () => Promise<void>): Promise<void>;
  close(): void;
}

/** A server that the client's config does not exclude from wrapping. */
export interface ServerCandidate {
  change: ConfigChange & { key: string };
  /** The tools that the client would prompt for or deny. */
  deny: string[];
  /** Defined for an HTTP server. */
  remote?: RemoteServer;
}

export function isPrefetchEnabled(settings: Settings, name: string): boolean {
  return getReadSettings(settings, name).mode !== 'off';
}

export function getRequiredLogin({ target, hasStaticToken }: RemoteServer): string | undefined {
  return target && !hasStaticToken ? getCredentialsKey(target.url) : undefined;
}
