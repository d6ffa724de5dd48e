/** The framing of RPC between Speculate's processes. Calls have no timeout, because a join can last minutes. */
export const rpcCodec = {
  timeout: -1,
  serialize: (message: unknown) => `${JSON.stringify(message)}\n`,
  deserialize: (line: string): unknown => JSON.parse(line),
  // A malformed line must not terminate the process.
  onGeneralError: () => true,
};
