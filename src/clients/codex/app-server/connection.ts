import type { Readable } from 'node:stream';
import { spawn } from 'cross-spawn';
import manifest from '../../../../package.json' with { type: 'json' };
import { subscribeToLines } from '../../../platform/lines.ts';

const requestTimeoutMs = 10_000;

/** A short-lived `codex app-server` for reading and writing Codex's config. Starts no thread. */
export interface AppServer {
  readonly codexHome: string;
  /** Rejects with Codex's error message, and with the error's `data` as `cause`. */
  request<T>(method: string, params?: object): Promise<T>;
  /** Closes the server's stdin, which makes the server exit. */
  close(): void;
}

export interface AppServerOptions {
  binary: string;
  cwd: string;
  /** `-c` flags. */
  flags?: readonly string[];
  /** Defaults to `process.env`. */
  env?: NodeJS.ProcessEnv;
}

export async function openAppServer({ binary, cwd, flags = [], env }: AppServerOptions): Promise<AppServer> {
  const child = spawn(binary, ['app-server', ...flags], { cwd, env, stdio: 'pipe' });
  const pendingRequests = new Map<number, PromiseWithResolvers<unknown>>();
  let stderr = '';
  let lastId = 0;
  const exitRejection = new Promise<never>((_, reject) => {
    child.on('error', reject);
    child.on('close', () => reject(new Error(/^Error: (.*)/m.exec(stderr)?.[1] ?? 'codex app-server exited early')));
  });
  child.stdin?.on('error', () => {});
  child.stderr?.on('data', (chunk) => {
    stderr = (stderr + chunk).slice(-10_000);
  });
  subscribeToLines(child.stdout as Readable, (bytes) => {
    const line = Buffer.isBuffer(bytes) ? String(bytes) : '';
    // A wrapper script around Codex may print a banner.
    if (!line.startsWith('{"')) return;
    const { id, method, result, error } = JSON.parse(line);
    const resolvers = method === undefined ? pendingRequests.get(id) : undefined;
    if (error) resolvers?.reject(new Error(error.message, { cause: error.data }));
    else resolvers?.resolve(result);
  });

  const sendMessage = (message: object) => child.stdin?.write(`${JSON.stringify(message)}\n`);
  function request<T>(method: string, params?: object): Promise<T> {
    const id = ++lastId;
    const { promise: response, reject } = pendingRequests.getOrInsertComputed(id, () => Promise.withResolvers());
    const timer = setTimeout(() => {
      reject(new Error(`codex app-server did not respond to ${method} within ${requestTimeoutMs} ms`));
      child.kill();
    }, requestTimeoutMs);
    sendMessage({ id, method, params });
    return Promise.race([response as Promise<T>, exitRejection]).finally(() => clearTimeout(timer));
  }

  const close = () => void child.stdin?.end();
  const clientInfo = { name: manifest.name, version: manifest.version };
  const initializeResponse = request<{ codexHome: string }>('initialize', {
    clientInfo,
    capabilities: { experimentalApi: true },
  });
  initializeResponse.catch(close);
  const { codexHome } = await initializeResponse;
  sendMessage({ method: 'initialized' });
  return { codexHome, request, close };
}
