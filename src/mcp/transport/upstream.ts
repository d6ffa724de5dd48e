import type { Message, RequestId } from '../jsonrpc/message.ts';

/** A server's 401 or 403 response. The request was not executed, and may be retried. */
export interface AuthChallenge {
  status: number;
  /** The `WWW-Authenticate` header of the response. */
  header: string | undefined;
  /** The `Authorization` header of the request. */
  rejectedAuthorization: string | undefined;
  /** Set for a prefetch or another internal request, which must neither open a browser nor extend the scope. */
  isBackground: boolean;
}

/** The credentials for one server. An error from either method becomes the call's error, and should state the fix. */
export interface Credentials {
  /** Returns the current `Authorization` header, if any. Called for every request. */
  getAuthorization(): Promise<string | undefined>;
  /** Returns true if new credentials are available for a retry. */
  renew(challenge: AuthChallenge): Promise<boolean>;
}

export interface CommandTarget {
  command: readonly string[];
  /** Defaults to the environment of this process. */
  env?: NodeJS.ProcessEnv;
  cwd?: string;
}

export interface UrlTarget {
  url: string;
  /** Variables are already expanded. */
  headers?: Readonly<Record<string, string>>;
  credentials?: Credentials;
}

/** The command or URL of a server. */
export type ServerTarget = CommandTarget | UrlTarget;

/** One connection to a server. Every request gets a response, unless cancelled or the connection ends. */
export interface Upstream {
  /** No real call waits for a background request, so such a request must not prompt the user. */
  send(message: Message, isBackground?: boolean): void;
  close(): Promise<void>;
}

export interface UpstreamExit {
  /** A sentence for display. */
  reason: string;
  exitCode: number;
}

export interface UpstreamEvents {
  /** `causeId` is the request whose response stream carried `message`, if the transport has such streams. */
  onMessage(message: Message, causeId?: RequestId): void;
  /** Called when the session or the credentials were replaced, which invalidates earlier results. */
  onRenewed(): void;
  /** Called when the server has terminated. */
  onEnded(exitStatus: UpstreamExit): void;
  /** Returns a promise while the client's stream is full. The promise resolves when the stream drains. */
  getBackpressure(): Promise<unknown> | undefined;
}

export type UpstreamFactory = (events: UpstreamEvents) => Upstream;
