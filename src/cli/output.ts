import { styleText } from 'node:util';
import type { LoginStatus } from '../mcp/oauth/credentials-file.ts';
import { formatTime } from '../util/format.ts';

/** What the user agrees to by allowing a command. */
export const inPlaceWarning = `An in-place run is a real run in your worktree, like a watch mode. It starts after an
edit, without a prompt, and may be killed halfway. The command's side effects (on files,
the network or a database) happen even if the agent never calls the command.`;

/** Replaces control characters, so that untrusted `text` cannot move the terminal's cursor or start a line. */
export function sanitizeText(text: string): string {
  return text.replace(/\p{Cc}/gu, ' ');
}

export function printJson(value: unknown): void {
  console.log(JSON.stringify(value, null, 2));
}

export function printWarning(message: string): void {
  console.error(`speculate: ${sanitizeText(message)}`);
}

/** Prints `message` and sets the exit code to 1. The command continues. */
export function printError(message: string): void {
  printWarning(message);
  process.exitCode = 1;
}

export function indentLines(text: string): string {
  return text.replace(/^/gm, '  ');
}

/** Aligns the first `textColumnCount` columns to the left, and the others to the right. */
export function formatTable(
  header: readonly string[],
  rows: readonly (string | number)[][],
  textColumnCount = 1,
): string {
  const cells = [header, ...rows.map((row) => row.map((cell) => sanitizeText(String(cell))))];
  const widths = header.map((_, column) => cells.reduce((max, row) => Math.max(max, row[column]?.length ?? 0), 0));
  const [headerLine = '', ...rowLines] = cells.map((row) =>
    row
      .map((cell, column) => cell[column < textColumnCount ? 'padEnd' : 'padStart'](widths[column] ?? 0))
      .join('  ')
      .trimEnd(),
  );
  return [styleText('dim', headerLine), ...rowLines].join('\n');
}

export function formatLoginStatus({ loggedIn, issuer, expiresAt, renewable }: LoginStatus): string {
  if (!loggedIn) return issuer ? 'expired; `speculate auth` logs in again' : 'none';
  const expiryMs = expiresAt && Date.parse(expiresAt);
  const expiry = expiryMs
    ? `${expiryMs < Date.now() ? 'expired' : 'expires'} ${formatTime(expiryMs)}`
    : 'states no expiry';
  return `from ${issuer}; the token ${expiry}${renewable ? ' and is renewed on use' : ''}`;
}
