// Resolves the arguments that several commands share.
import { realpathSync, statSync } from 'node:fs';
import { type ClientDefinition, findBinary } from '../clients/client.ts';
import { clients } from '../clients/registry.ts';
import { getErrorMessage, UserError } from '../util/errors.ts';
import { printError } from './output.ts';

/** The values of the `--<client>-bin` options. */
export type BinaryFlags = Partial<Record<`${string}Bin`, string>>;

export interface ClientFlags extends BinaryFlags {
  /** A client's name, or `both` for all clients. */
  client: string;
}

export function selectClients({ client }: ClientFlags): ClientDefinition[] {
  return clients.filter(({ name }) => client === 'both' || client === name);
}

export async function requireBinary(client: ClientDefinition, flags: BinaryFlags): Promise<string> {
  const override = flags[`${client.name}Bin`];
  const binary = await findBinary(client, override);
  if (binary) return binary;
  throw new UserError(`Cannot find ${override || client.name}. To install it: ${client.installCommand}`);
}

/**
 * Calls `action` for each selected client; `binary` is undefined if that client is not installed. An error is printed,
 * sets the exit code and does not affect the other clients.
 */
export async function mapClients<T>(
  flags: ClientFlags,
  action: (client: ClientDefinition, binary?: string) => Promise<T>,
): Promise<T[]> {
  const results = selectClients(flags).map(async (client) => {
    try {
      const binary = await (flags[`${client.name}Bin`] ? requireBinary(client, flags) : findBinary(client));
      return [await action(client, binary)];
    } catch (error) {
      printError(`${client.title}: ${getErrorMessage(error)}`);
      return [];
    }
  });
  return (await Promise.all(results)).flat() as T[];
}

/** Lists the bubblewrap executables that ship with installed clients. */
export async function listBubblewrapPaths(flags: BinaryFlags = {}): Promise<string[]> {
  const paths = clients.map((client) => client.findBubblewrapPaths?.(flags[`${client.name}Bin`]) ?? []);
  return (await Promise.all(paths)).flat();
}

export function requireDirectory(path: string): string {
  if (!statSync(path, { throwIfNoEntry: false })?.isDirectory()) throw new UserError(`${path} is not a directory.`);
  return realpathSync(path);
}
