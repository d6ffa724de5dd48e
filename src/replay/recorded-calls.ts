import { resolve } from 'node:path';
import type { Call, Json, ShellCall } from '../engine/operation.ts';
import { isWithin } from '../platform/files.ts';
import { isTemporaryPath, parseShellCall } from '../shell/shell-call.ts';
import type { TraceCall, TraceSession } from './trace-format.ts';

/** A trace replaces a here-document with this placeholder, which parses again as a here-string. */
const heredocPlaceholderPattern = /<heredoc:\w+(:w)?>/g;
const worktreeDirectoryPattern = /worktrees?[/\\]/;

/**
 * Converts one session's recorded calls to engine calls. A trace may not record its worktree before its first shell
 * call, so its paths are then mapped to a placeholder worktree.
 */
export class TraceCallMapper {
  readonly worktree: string;
  readonly #session: TraceSession;
  readonly #knownRoots: Set<string>;
  readonly #worktrees: string[] = [];
  #root: string | undefined;
  #cwd: string | undefined;

  /** `knownRoots` holds the roots of the workspace's earlier sessions. This session's root is added. */
  constructor(session: TraceSession, knownRoots: Set<string>) {
    this.worktree = session.cwd ?? resolve('/tree');
    this.#session = session;
    this.#knownRoots = knownRoots;
    this.#root = session.cwd;
  }

  toEngineCall(event: TraceCall): Call {
    const { kind, tool, server = '' } = event;
    const args = event.args ?? {};
    switch (kind) {
      case 'shell':
        return this.#toShellCall(event, listStrings(args.command)[0] ?? '', listStrings(args.cwd)[0]);
      case 'edit':
        return { kind: 'edit', paths: this.#mapPaths(listStrings(args.paths)) };
      case 'read':
      case 'search':
        return { kind: 'look', paths: this.#mapPaths(listStrings(args.file_path)) };
      case 'mcp':
        return { kind, server, tool, args, readOnly: this.#session.readOnly?.[server]?.includes?.(tool) ?? false };
      default:
        if (event.effect === 'unknown')
          return {
            kind: 'shell',
            line: '',
            cwd: this.#mapPath(this.#cwd ?? this.worktree),
            checks: [],
            effect: 'unknown',
          };
        return event.effect ? { kind: 'subagent', readOnly: event.effect === 'read-only-subagent' } : { kind: 'other' };
    }
  }

  /** A recording lists no worktrees, so a command's directory that matches `worktreeDirectoryPattern` counts as one. */
  findWorktree(path: string): string {
    return this.#worktrees.findLast((worktree) => isWithin(path, worktree)) ?? this.worktree;
  }

  #toShellCall({ ms }: TraceCall, line: string, cwd: string | undefined): ShellCall {
    if (cwd && !this.#root) {
      this.#root = resolve(cwd);
      this.#knownRoots.add(this.#root);
    }
    this.#cwd = cwd ?? this.#cwd;
    const call = parseShellCall(line.replace(heredocPlaceholderPattern, "<<<'$&'"), this.#cwd ?? this.worktree);
    for (const dir of [call.cwd, ...call.checks.map(({ check }) => check.cwd)].map((dir) => this.#mapPath(dir))) {
      const relativePath = isWithin(dir, this.worktree) ? dir.slice(this.worktree.length) : dir;
      if (worktreeDirectoryPattern.test(relativePath) && this.findWorktree(dir) === this.worktree)
        this.#worktrees.push(dir);
    }
    // The agent did not wait for a denied or background call.
    const checks = this.#session.timed && ms === null ? [] : call.checks;
    // In a live session, a file in the temporary directory is outside every worktree.
    const paths = call.paths?.filter((path) => !isTemporaryPath(path, call.cwd));
    return Object.assign(call, {
      cwd: this.#mapPath(call.cwd),
      paths: paths && this.#mapPaths(paths),
      checks: checks.map((entry) => ({
        ...entry,
        isInterceptable: true,
        check: { ...entry.check, cwd: this.#mapPath(entry.check.cwd) },
      })),
    });
  }

  #mapPaths(paths: readonly string[]): string[] {
    return paths.map((path) => this.#mapPath(resolve(this.#root ?? this.worktree, path)));
  }

  #mapPath(path: string): string {
    const root = this.#root ?? [...this.#knownRoots].findLast((knownRoot) => isWithin(path, knownRoot));
    return root && isWithin(path, root) ? this.worktree + path.slice(root.length) : path;
  }
}

function listStrings(value: Json | undefined): string[] {
  return (Array.isArray(value) ? value : [value]).filter((item) => typeof item === 'string');
}
