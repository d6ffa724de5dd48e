// Parses Codex's tool calls in each of their forms: model output, partial model output, and items.
import { resolve } from 'node:path';
import { unescape as unescapeUrl } from 'node:querystring';
import type { PartialCall } from '../../host/stream-signals.ts';
import { parseLiteralCommands } from '../../shell/shell-call.ts';
import { asString, type Json, type JsonObject, parseJson, toArray, toObject } from '../../util/json.ts';
import { quoteWords } from '../../util/text.ts';

export type ToolCall =
  | { kind: 'shell'; line: string; cwd: string }
  | { kind: 'edit'; paths: string[] }
  | { kind: 'mcp'; server: string; tool: string; args: JsonObject; readOnly?: boolean }
  | { kind: 'other'; tool: string };

export type CallResult = { ran: false } | { ran: true; failed: boolean };

/** These tools only wrap or poll other calls. */
const wrapperTools = new Set(['exec', 'wait', 'write_stdin']);
const scriptFlag = /^-l?c$/;
const patchHeader = String.raw`\*\*\* (?:(?:Add|Update|Delete) File|Move to): `;
const patchHeaderLine = new RegExp(`^${patchHeader}(.+)$`, 'gm');
/** Requires the line break, which may be an escape sequence in a script. */
const streamedPatchHeader = new RegExp(String.raw`${patchHeader}(.+?)(?:\n|\\n)`, 'g');
/** Matches a `write_stdin` call, or a script with one. A call with empty `chars` only polls. */
const stdinWrite = /^(?=.*\bwrite_stdin\b).*\bchars\b(?!["']?\s*:\s*(""|''))/s;

const stringLiteral = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`(?:[^`\\$]|\\.|\$(?!\{))*`/s.source;
/** A member of a JSON or JavaScript object whose value is a string literal, a single token or a flat array. */
const objectMember = new RegExp(
  `\\s*["']?(\\w+)["']?\\s*:\\s*(?:(${stringLiteral})|[\\w.-]+|\\[[^\\]]*\\])\\s*(,|\\}|$)`,
  'gsy',
);
/** Also matches strings and comments, so that a call inside one of them is skipped. */
const scriptToken = new RegExp(`${stringLiteral}|["'\`].*|//[^\\n]*|/\\*.*?\\*/|(tools\\.exec_command\\(\\s*)`, 'gs');
const escapes: Record<string, string> = { n: '\n', r: '\r', t: '\t', b: '\b', f: '\f', v: '\v', '\n': '' };

/** Parses a call in the model's output. Returns undefined for one of `wrapperTools`. */
export function parseModelCall(call: JsonObject, cwd: string): ToolCall | undefined {
  const name = asString(call.name) ?? 'shell';
  if (wrapperTools.has(name)) return undefined;
  const args = toObject(call.action ?? parseJson(asString(call.arguments)));
  if (name === 'apply_patch') return parsePatch(asString(call.input ?? args.input) ?? '', cwd);
  if (/^(shell|shell_command|exec_command|container\.exec)$/.test(name)) {
    return parseCommand(args.cmd ?? args.command, resolve(cwd, asString(args.workdir ?? args.working_directory) ?? ''));
  }
  const namespace = asString(call.namespace)?.replace(/__$/, '');
  const fullName = namespace?.startsWith('mcp__') ? `${namespace}__${name}` : name;
  const [, server, tool] = fullName.match(/^(?:mcp__)?(.+?)__(.+)$/) ?? [];
  return server && tool ? { kind: 'mcp', server, tool, args } : { kind: 'other', tool: name };
}

/** Parses an item of a rollout (PascalCase types) or an app server (camelCase). Returns undefined for a non-call. */
export function parseItemCall(item: JsonObject, cwd: string): ToolCall | undefined {
  switch (item.type) {
    case 'CommandExecution':
      return parseCommand(item.command, toPath(asString(item.cwd) ?? cwd));
    case 'commandExecution': {
      // An app server joins the shell's argv into one string.
      const command = asString(item.command) ?? '';
      const [, flag = '', script = command] = parseLiteralCommands(command)?.[0] ?? [];
      return { kind: 'shell', line: scriptFlag.test(flag) ? script : command, cwd: asString(item.cwd) ?? cwd };
    }
    case 'FileChange':
      return { kind: 'edit', paths: Object.keys(toObject(item.changes)) };
    case 'fileChange':
      return {
        kind: 'edit',
        paths: toArray(item.changes).map((change) => resolve(cwd, String(toObject(change).path))),
      };
    case 'McpToolCall':
    case 'mcpToolCall': {
      const [server = '', tool = ''] = [asString(item.server), asString(item.tool)];
      return { kind: 'mcp', server, tool, args: toObject(item.arguments), readOnly: item.readOnlyHint === true };
    }
    default:
      return undefined;
  }
}

/** Returns the result of a completed item in either format, or undefined if `item` is not a call. */
export function parseItemResult(item: JsonObject): CallResult | undefined {
  const type = String(item.type).toLowerCase();
  if (!['commandexecution', 'filechange', 'mcptoolcall'].includes(type)) return undefined;
  const failedToStart = type === 'commandexecution' && typeof (item.exit_code ?? item.exitCode) !== 'number';
  return item.status === 'declined' || failedToStart
    ? { ran: false }
    : { ran: true, failed: item.status !== 'completed' };
}

/** Returns an edit of every file that `patch`, in the `apply_patch` format, adds, changes, moves or deletes. */
export function parsePatch(patch: string, cwd: string): ToolCall & { kind: 'edit' } {
  return { kind: 'edit', paths: [...patch.matchAll(patchHeaderLine)].map(([, path = '']) => resolve(cwd, path)) };
}

/** Tests whether a call of `tool` with `input` writes to the stdin of a running command. */
export function isStdinWrite(tool: unknown, input: unknown): boolean {
  return stdinWrite.test(`${tool} ${input}`);
}

/** Returns the calls that the `input` streamed so far for `tool` determines. A script may contain several. */
export function parsePartialCalls(tool: string, input: string): PartialCall[] {
  if (tool === 'exec_command') return parsePartialCommand(input);
  // No job starts while an edit is pending, so the commands around a patch are irrelevant.
  if (tool === 'apply_patch' || (tool === 'exec' && input.includes('*** Begin Patch'))) {
    const paths = [...input.matchAll(streamedPatchHeader)].map(([, path]) => path as string);
    return paths.length > 0 ? [{ kind: 'edit', paths }] : [];
  }
  const calls = tool === 'exec' ? [...input.matchAll(scriptToken)].filter(([, call]) => call) : [];
  return calls.flatMap(({ index, 0: call }) => parsePartialCommand(input.slice(index + call.length)));
}

function parseCommand(command: Json | undefined, cwd: string): ToolCall {
  const argv = toArray(command).map((word) => asString(word) ?? '');
  const isScript = argv.length === 3 && scriptFlag.test(argv[1] ?? '');
  const line = asString(command) ?? (isScript ? (argv[2] ?? '') : quoteWords(argv));
  return /^apply_?patch\b/.test(line) ? parsePatch(line, cwd) : { kind: 'shell', line, cwd };
}

/** Unlike `fileURLToPath`, accepts the paths of another operating system, which a transcript may contain. */
function toPath(pathOrUrl: string): string {
  return pathOrUrl.startsWith('file://') ? unescapeUrl(pathOrUrl.replace(/^file:\/\/(\/(?=\w:))?/, '')) : pathOrUrl;
}

/** `workdir` follows `cmd`, so a command is determined only once `workdir` has arrived or the object is closed. */
function parsePartialCommand(input: string): PartialCall[] {
  const { fields, isClosed } = parseStringMembers(input);
  const [line, workdir] = [fields.get('cmd'), fields.get('workdir')];
  return line !== undefined && (isClosed || workdir !== undefined) ? [{ kind: 'shell', line, workdir }] : [];
}

/** Parses the string members of the object that starts `text`, up to the first incomplete or computed member. */
function parseStringMembers(text: string): { fields: Map<string, string>; isClosed: boolean } {
  const fields = new Map<string, string>();
  const body = text.match(/^\s*\{(.*)/s)?.[1] ?? '';
  let offset = 0;
  for (const { 0: member, 1: name = '', 2: literal, 3: delimiter } of body.matchAll(objectMember)) {
    // In a script, the value of `workdir: root` is known only at run time.
    if (literal === undefined && name === 'workdir' && !member.includes('null')) break;
    if (literal !== undefined) fields.set(name, parseStringLiteral(literal));
    if (delimiter === '}') return { fields, isClosed: true };
    offset += member.length;
  }
  return { fields, isClosed: /^\s*\}/.test(body.slice(offset)) };
}

function parseStringLiteral(literal: string): string {
  return literal
    .slice(1, -1)
    .replace(/\\(?:u([\da-f]{4})|x([\da-f]{2})|(.))/gis, (_, unicode?: string, hex?: string, char?: string) =>
      char === undefined ? String.fromCharCode(Number.parseInt(unicode ?? hex ?? '', 16)) : (escapes[char] ?? char),
    );
}
