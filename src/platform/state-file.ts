import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { getErrorCode, getErrorMessage, UserError } from '../util/errors.ts';
import { createPrivateDirectory } from './files.ts';

const corruptFileMessage = 'the file is corrupt; move or delete it to reset its content';

/** A small JSON file with a format version and mode 0600, which many processes share. */
export class StateFile<T> {
  readonly path: string;
  readonly #version: number;
  readonly #isValid: (data: T) => boolean;

  /** The file is corrupt if `isValid` returns false or throws. */
  constructor(path: string, version: number, isValid: (data: T) => boolean = () => true) {
    this.#isValid = isValid;
    this.path = path;
    this.#version = version;
  }

  /** Returns `undefined` if the file is absent. Throws on corruption or another version, to prevent an overwrite. */
  read(): T | undefined {
    let storedDocument: { version?: number; data: T } | null;
    try {
      storedDocument = JSON.parse(readFileSync(this.path, 'utf8'));
    } catch (error) {
      if (getErrorCode(error) === 'ENOENT') return undefined;
      const cause = error instanceof SyntaxError ? corruptFileMessage : getErrorMessage(error);
      throw new UserError(`Cannot read ${this.path}: ${cause}`);
    }
    if (typeof storedDocument?.version === 'number' && storedDocument.version !== this.#version) {
      throw new UserError(
        `${this.path} has format version ${storedDocument.version}; this release reads ${this.#version}`,
      );
    }
    try {
      if (storedDocument?.version === this.#version && this.#isValid(storedDocument.data)) return storedDocument.data;
    } catch {
      // `isValid` throws on data of an unexpected shape.
    }
    throw new UserError(`Cannot read ${this.path}: ${corruptFileMessage}`);
  }

  /** Reads, transforms and atomically replaces the file under its lock. Writes nothing if `transform` returns `undefined`. */
  async update(transform: (data: T | undefined) => T | undefined | Promise<T | undefined>): Promise<void> {
    await withLock(this.path, async () => {
      const data = await transform(this.read());
      if (data !== undefined) await this.write(data);
    });
  }

  /** Replaces the file atomically. The caller holds its lock. */
  async write(data: T): Promise<void> {
    const { writeFileAtomic } = await import('./file-writing.ts');
    await writeFileAtomic(this.path, JSON.stringify({ version: this.#version, data }), { mode: 0o600 });
  }
}

/** Runs `action` while holding the inter-process lock on `path`. The lock of a killed process expires after 5 s. */
export async function withLock<T>(path: string, action: () => Promise<T>): Promise<T> {
  const { lock } = await import('./file-writing.ts');
  createPrivateDirectory(dirname(path));
  const release = await lock(path, {
    realpath: false,
    stale: 5000,
    retries: { retries: 200, minTimeout: 5, maxTimeout: 200, randomize: true },
    // The default handler throws from a timer. A lock lost to a suspend or a clock jump must not end the session.
    onCompromised: () => {},
  });
  try {
    return await action();
  } finally {
    await release().catch(() => {});
  }
}
