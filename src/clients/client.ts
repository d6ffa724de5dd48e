import { resolve } from 'node:path';
import type { ExitStatus, Planner } from '../integration/launch/launch.ts';
import type { RegisteredRemote, SetupClient } from '../integration/setup/installer.ts';
import type { McpClientDescriptor } from '../mcp/client-descriptor.ts';
import type { TranscriptFormat } from '../replay/history/recording.ts';
import type { JsonObject } from '../util/json.ts';

/** The CLI's interface to a client. Every process loads the definition, so methods import their implementation. */
export interface ClientDefinition extends SetupClient, TranscriptFormat {
  title: string;
  /** The shell command that installs the client. */
  installCommand: string;
  /** Example arguments of `speculate`, for the help of `run`. */
  runExamples: readonly string[];
  /** Whether `--<name>-bin` overrides the lookup of the executable on PATH. */
  hasBinaryOption?: boolean;
  /** Whether MCP servers that are not wrapped are prefetched with the client's credentials. */
  prefetchesWithClientCredentials?: boolean;
  /** The instruction that `on` and `status` print while the client does not trust Speculate's hooks. */
  hookTrustInstruction?: string;
  /** The client setting under which checks cannot be isolated on any machine. */
  isolationException?: string;
  /** Subcommands of `speculate` that exist only for this client. */
  commands?: readonly ClientCommand[];
  mcp: McpClientDescriptor;
  planLaunch: Planner;
  /** Lists the enabled HTTP servers. `revert` removes the changes of `on` from the parsed `config` of `file`. */
  listRegisteredRemotes(revert: (config: JsonObject, file: string) => JsonObject): Promise<RegisteredRemote[]>;
  /** Lists the bubblewrap executables that ship with `binary`, which defaults to the client on PATH. */
  findBubblewrapPaths?(binary?: string): Promise<string[]>;
  /** Lists the conditions on this machine under which checks are not intercepted, for `status`. */
  listShellWarnings?(): Promise<string[]>;
}

/** Replaces the client's subcommand `name`, and receives its arguments unparsed. */
export interface ClientCommand {
  name: string;
  summary: string;
  description: string;
  run(binary: string, args: readonly string[], configFile?: string): Promise<ExitStatus>;
}

/** Returns the absolute path of the client's executable, or `undefined` if the client is not installed. */
export async function findBinary({ name }: ClientDefinition, override?: string): Promise<string | undefined> {
  const { default: which } = await import('which');
  const path = which.sync(override || name, { nothrow: true });
  return path ? resolve(path) : undefined;
}
