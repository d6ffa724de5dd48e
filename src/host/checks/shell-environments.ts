import type { Failure } from '../../engine/failure.ts';
import { type Check, getCacheKey } from '../../engine/operation.ts';
import { isSameDirectory } from '../../platform/files.ts';
import { BoundedMap } from '../../util/collections.ts';
import type { ShellAdapter } from '../client.ts';
import type { ShellContext, ShellRequest } from './shell-request.ts';

/** The shell sets these variables for each command. */
const perCommandVariables = /^(_|SHLVL|OLDPWD)$/;
const maxCachedContexts = 200;

/** Caches the contexts of the agent's commands, so that a job can use the same one. Never stored on disk. */
export class ShellEnvironmentCache {
  readonly #adapter: ShellAdapter;
  /** Keyed by check, by program and directory, or by directory. The key '' has the latest shell. */
  readonly #contexts = new BoundedMap<string, ShellContext>(maxCachedContexts);
  /** The variables that the client changes between a shell's handshake and its command, such as a prefix of PATH. */
  #clientChanges: { name: string; startupValue: string | undefined; commandValue: string | undefined }[] = [];

  constructor(adapter: ShellAdapter = {}) {
    this.#adapter = adapter;
  }

  get hasShell(): boolean {
    return this.#contexts.has('');
  }

  hasCheck(check: Check): boolean {
    return this.#contexts.has(getCacheKey(check));
  }

  recordShell({ cwd, context }: Pick<ShellRequest, 'cwd' | 'context'>): void {
    const env = { ...context.env };
    for (const { name, startupValue, commandValue } of this.#clientChanges) {
      if (env[name] !== startupValue) continue;
      if (commandValue === undefined) delete env[name];
      else env[name] = commandValue;
    }
    for (const key of [cwd, '']) this.#contexts.set(key, { ...context, env });
  }

  /** Measures the client's changes from one shell's `handshake` and the `commandEnv` later given to `check`. */
  recordClientChanges(handshake: ShellRequest, check: Check, commandEnv: ShellContext['env']): void {
    const startupEnv = handshake.context.env;
    this.#clientChanges = Object.keys({ ...startupEnv, ...commandEnv })
      .filter((name) => name !== 'PWD' && !perCommandVariables.test(name) && !(name in check.env))
      .map((name) => ({ name, startupValue: startupEnv[name], commandValue: commandEnv[name] }))
      .filter(({ startupValue, commandValue }) => startupValue !== commandValue);
    this.recordShell(handshake);
  }

  /** A line can change its shell's environment, as `source .venv/bin/activate && pytest` does. */
  recordLookup(check: Check, context: ShellContext): void {
    this.#contexts.set(getCacheKey(check), context);
    if (Object.keys(check.env).length === 0 && check.sink === 'client')
      this.#contexts.set(getProgramKey(check), context);
  }

  /** Returns the context that a call of `check` would probably have. */
  predictContext(check: Check): ShellContext | undefined {
    const exactContext = this.#contexts.get(getCacheKey(check));
    const similarContext =
      this.#contexts.get(getProgramKey(check)) ?? this.#contexts.get(check.cwd) ?? this.#contexts.get('');
    if (exactContext || !similarContext) return exactContext;
    const stdout = check.sink === 'client' ? similarContext.descriptors.stdout : check.sink;
    const stderr = check.streams === 'merged' ? stdout : similarContext.descriptors.stderr;
    return {
      ...similarContext,
      env: getCheckEnvironment(check, this.#adapter.normalizeEnvironment?.(similarContext.env) ?? similarContext.env),
      descriptors: { stdout, stderr },
    };
  }
}

/** Returns the environment of `check` in a shell with `env`. Keeps a symlinked `PWD`, because tools print that path. */
export function getCheckEnvironment(check: Check, env: ShellContext['env']): ShellContext['env'] {
  return { ...env, PWD: env.PWD && isSameDirectory(env.PWD, check.cwd) ? env.PWD : check.cwd, ...check.env };
}

function getProgramKey({ argv, cwd }: Check): string {
  return `${argv[0]}\0${cwd}`;
}

/** Returns the difference, if any, that prevents a job in `jobContext` from serving a command in `callContext`. */
export function findContextDifference(
  jobContext: ShellContext,
  callContext: ShellContext,
  volatileEnv?: RegExp,
): Failure | undefined {
  const variable = Object.keys({ ...jobContext.env, ...callContext.env }).find(
    (name) =>
      jobContext.env[name] !== callContext.env[name] && !perCommandVariables.test(name) && !volatileEnv?.test(name),
  );
  const detail = variable ?? (jobContext.umask === callContext.umask ? undefined : 'umask');
  return detail === undefined ? undefined : { reason: 'environment-changed', detail };
}
