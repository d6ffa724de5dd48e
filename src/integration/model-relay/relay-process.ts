import { type ChildProcess, fork } from 'node:child_process';
import { getProgramPath } from '../../platform/package-files.ts';
import { getErrorMessage } from '../../util/errors.ts';
import type { LaunchPlan } from '../launch/launch.ts';

const maxRestarts = 3;

/** Sent over the IPC channel, because `upstream` may contain a key and must stay off the command line. */
export interface RelayOptions {
  upstream: string;
  /** The path at which the session's host listens. The session id in a request, if any, is appended. */
  sessionPath: string;
  /** The name of the client's program that calls `runObserver`. */
  observerProgram: string;
  /** The URL of the terminated relay that the new one replaces. */
  previousUrl?: string;
}

export type RelayCommand = { type: 'start'; options: RelayOptions } | { type: 'set-client-pid'; pid: number };

export type RelayEvent = { type: 'listening'; url: string } | { type: 'failed' | 'lost'; reason: string };

/** Controls the relay's process. Restarts a terminated relay at the same URL, so that the client's retry succeeds. */
export class RelayProcess {
  /** Set once the traffic is no longer observed. */
  observationLossReason: string | undefined;
  readonly #options: RelayOptions;
  readonly #env: NodeJS.ProcessEnv;
  #child: ChildProcess | undefined;
  #clientPid: number | undefined;
  #remainingRestarts = maxRestarts;

  /** `env` specifies the proxy and the CAs. */
  constructor(options: RelayOptions, env: NodeJS.ProcessEnv) {
    this.#options = options;
    this.#env = env;
  }

  get pid(): number | undefined {
    return this.#child?.pid;
  }

  /** Resolves with the relay's base URL once the route is verified. */
  start(previousUrl?: string): Promise<string> {
    // Detached, because a terminal sends Ctrl-C to a whole group.
    const stdio = ['ignore', 'ignore', 'ignore', 'ipc'] as const;
    const child = fork(getProgramPath('model-relay'), {
      detached: true,
      stdio: [...stdio],
      env: this.#env,
      execArgv: [],
    });
    this.#child = child;
    this.#sendCommand({ type: 'start', options: { ...this.#options, previousUrl } });
    if (this.#clientPid) this.setClientPid(this.#clientPid);
    let url = previousUrl;
    return new Promise((resolve, reject) => {
      child.on('error', reject);
      child.on('message', (event: RelayEvent) => {
        if (event.type === 'listening') {
          url = event.url;
          resolve(url);
        } else if (event.type === 'lost') this.observationLossReason ??= event.reason;
        else {
          reject(new Error(event.reason));
          child.kill();
        }
      });
      child.on('exit', () => {
        reject(new Error('the relay did not start'));
        if (!url || this.#remainingRestarts-- <= 0) return;
        this.observationLossReason ??= 'the relay was restarted';
        this.start(url).catch(() => {});
      });
    });
  }

  /** If the launcher is killed, the relay runs until process `clientPid` exits. */
  setClientPid(clientPid: number): void {
    this.#clientPid = clientPid;
    this.#sendCommand({ type: 'set-client-pid', pid: clientPid });
  }

  close(): void {
    this.#remainingRestarts = 0;
    this.#child?.kill();
  }

  #sendCommand(command: RelayCommand): void {
    this.#child?.send(command, () => {});
  }
}

/** The URL to which a client sends its model requests, and a function that redirects them. */
export interface ModelRoute {
  upstream: string;
  /** The client's environment, if its settings extend `process.env`. */
  env?: NodeJS.ProcessEnv;
  /** `env` contains the variables that the client needs to connect to `url`. */
  redirect(url: string, env: Record<string, string>): Pick<LaunchPlan, 'args' | 'env'>;
}

/**
 * Adds the relay to `plan`, which observes through hooks and whose host listens at `sessionPath`. If `findRoute` throws
 * because the route is uncertain, returns `plan` with the error message as a note.
 */
export async function addModelRelay(
  plan: LaunchPlan,
  sessionPath: string,
  observerProgram: string,
  findRoute: () => Promise<ModelRoute>,
): Promise<LaunchPlan> {
  let relay: RelayProcess | undefined;
  try {
    const { upstream, env = process.env, redirect } = await findRoute();
    validateBaseUrl(upstream);
    relay = new RelayProcess({ upstream, sessionPath, observerProgram }, env);
    const redirectedLaunch = redirect(await relay.start(), createNoProxyEnv(env));
    return { ...attachRelay(plan, relay), args: redirectedLaunch.args, env: { ...plan.env, ...redirectedLaunch.env } };
  } catch (error) {
    relay?.close();
    return { ...plan, notes: [`observe proxy was requested, but ${getErrorMessage(error)}`, ...plan.notes] };
  }
}

function attachRelay(plan: LaunchPlan, relay: RelayProcess): LaunchPlan {
  return {
    ...plan,
    observe: 'proxy',
    onClientStart: (pid) => relay.setClientPid(pid),
    async finish() {
      // The host stops first, and would otherwise treat the relay's exit as lost observation.
      const sessionResult = await plan.finish().finally(() => relay.close());
      if (relay.observationLossReason)
        console.error(`speculate: prediction stopped early, because ${relay.observationLossReason}.`);
      return sessionResult;
    },
  };
}

function validateBaseUrl(text: string): void {
  const url = URL.parse(text);
  if (!url || !/^https?:$/.test(url.protocol)) throw new Error('the base URL is not an HTTP URL');
  if (url.username || url.password || url.search || url.hash)
    throw new Error('the base URL contains credentials or a query');
}

/** A client may send even loopback requests to its proxy, which could not reach the relay and would see credentials. */
function createNoProxyEnv(env: NodeJS.ProcessEnv): Record<string, string> {
  if (!Object.keys(env).some((name) => /^(https?|all)_proxy$/i.test(name) && env[name])) return {};
  const [lowercaseValue, uppercaseValue] = [env.no_proxy || env.NO_PROXY, env.NO_PROXY || env.no_proxy];
  const appendLoopback = (list = '') => (list === '*' ? list : [list, '127.0.0.1'].filter(Boolean).join());
  return { no_proxy: appendLoopback(lowercaseValue), NO_PROXY: appendLoopback(uppercaseValue) };
}
