// Maps the form of a recorded stretch onto a project's own files and commands.
import { dirname, join } from 'node:path';
import { isDocumentationFile } from '../../src/engine/invalidation.ts';
import type { TraceEvent, TraceSession } from '../../src/replay/trace-format.ts';
import { hashText } from '../../src/util/hash.ts';
import { quoteWord } from '../../src/util/text.ts';
import { type EventForm, listChecks, type Stretch } from './draw.ts';
import type { CheckForm, Filter, Segment } from './line-form.ts';
import { caseCount, type Defect, type ModuleName, moduleNames, type SourceFile } from './projects/project.ts';
import { createRandom, type Random } from './random.ts';
import { sum } from './statistics.ts';
import { baseRevision, type Workspace } from './workspace.ts';

/** Drawn for each source edit that does not repair a defect. */
const defectChoices: (Defect | undefined)[] = ['logic', 'logic', 'type', ...Array(7).fill(undefined)];

export type ScriptedCall = { thinkMs: number } & (
  | ({ type: 'edit' } & SourceFile)
  | { type: 'line'; line: string; checkCount: number }
);

export interface Script {
  calls: ScriptedCall[];
  /** Earlier sessions in the same project, in the trace format. They are learned from, and never run. */
  history: TraceSession[];
}

type Target = Pick<Workspace, 'project' | 'fixture' | 'calibration'>;

export function createScript({ events, history }: Stretch, workspace: Target): Script {
  const mapper = new FormMapper(workspace);
  const sessions = history.map((forms, index) => createHistorySession(forms, index, mapper, workspace));
  mapper.resetDefect();
  return { history: sessions, calls: events.flatMap((event) => mapper.mapEvent(event) ?? []) };
}

function createHistorySession(forms: EventForm[], index: number, mapper: FormMapper, workspace: Target): TraceSession {
  const cwd = workspace.fixture.project;
  // CPU time bounds a wall time that was calibrated on a busy machine.
  const estimateMs = ({ kind, scope }: CheckForm) => {
    const { wallMs, cpuMs } = workspace.calibration.checks[kind];
    return Math.min(wallMs, cpuMs) / (scope === 'project' ? 1 : 2);
  };
  let clockMs = 0;
  const events = forms.map((form, turn): TraceEvent => {
    const call = mapper.mapEvent(form);
    const [at, ms] = [clockMs + form.thinkMs, Math.round(sum(listChecks(form), estimateMs))];
    clockMs = at + ms;
    if (!call) return { type: 'prompt', at };
    const common = { type: 'call', at, ms, turn, error: form.type === 'line' && form.failed } as const;
    return call.type === 'edit'
      ? { ...common, kind: 'edit', tool: 'Write', args: { paths: [join(cwd, call.path)] } }
      : { ...common, kind: 'shell', tool: 'Bash', args: { command: call.line, cwd } };
  });
  return { id: `history-${index}`, agent: 'claude-code', workspace: cwd, cwd, timed: true, events };
}

/** Equal recorded checks map to equal commands, and distinct ones to distinct commands where the tool has a flag for it. */
class FormMapper {
  readonly #workspace: Target;
  readonly #commandsByIdentity = new Map<string, string>();
  readonly #variantCounts = new Map<string, number>();
  #random: Random = createRandom('history');
  #revision = baseRevision;
  #lastEditedModule: ModuleName = moduleNames[0];
  #defectiveModule: ModuleName | undefined;

  constructor(workspace: Target) {
    this.#workspace = workspace;
  }

  /** The measured stretch starts from the snapshot, which has no defect. */
  resetDefect(): void {
    this.#defectiveModule = undefined;
    this.#random = createRandom(`defects ${this.#revision}`);
  }

  mapEvent(event: EventForm): ScriptedCall | undefined {
    const { thinkMs } = event;
    if (event.type === 'prompt') return undefined;
    if (event.type === 'edit') return { type: 'edit', thinkMs, ...this.#createEdit(event.path) };
    const heredocs: string[] = [];
    const assignments = new Set<string>();
    const commands = event.segments.map((segment, index) => {
      const operator = index === 0 ? '' : segment.operator === ';' ? '; ' : ` ${segment.operator} `;
      return operator + this.#formatSegment(segment, heredocs, assignments);
    });
    const line = [[...assignments, commands.join('')].join('; '), ...heredocs].join('\n');
    return { type: 'line', thinkMs, line, checkCount: listChecks(event).length };
  }

  #formatSegment(segment: Segment, heredocs: string[], assignments: Set<string>): string {
    const { project, fixture } = this.#workspace;
    switch (segment.type) {
      case 'check':
        if (segment.hasExpansion) assignments.add('FLAGS=');
        return this.#formatCheck(segment);
      case 'edit': {
        const { path, text } = this.#createEdit(segment.path);
        // A recorded edit that names no file is a script, which does not show what it writes.
        const script = `open(${JSON.stringify(path)}, "w").write(${JSON.stringify(text)})\n`;
        heredocs.push(`${segment.path ? text : script}EOF`);
        return segment.path ? `cat > ${path} <<'EOF'` : "python3 - <<'EOF'";
      }
      case 'cd':
        if (segment.hasExpansion) assignments.add(`ROOT=${quoteWord(fixture.project)}`);
        return segment.hasExpansion ? 'cd "$ROOT"' : `cd ${quoteWord(fixture.project)}`;
      case 'echo':
        return segment.printsStatus ? 'echo "exit=$?"' : 'echo ---';
      case 'format':
        return project.formatCommand;
      case 'export':
        return 'export SHOP_ENV=test';
      case 'read':
        return 'cat README.md';
      case 'other':
        return 'sh scripts/status.sh';
    }
  }

  #formatCheck(check: CheckForm): string {
    const logPath = quoteWord(join(this.#workspace.fixture.tmp, 'check.log'));
    const formatFilter = (filter: Filter) => {
      if ('lineCount' in filter) return `${filter.program} -${filter.lineCount}`;
      if ('flags' in filter) return `grep -${filter.flags.join('')}E ${quoteWord(this.#workspace.project.grepPattern)}`;
      return { wc: 'wc -l', sort: 'sort', tee: `tee ${logPath}`, cat: 'cat' }[filter.program];
    };
    return [
      this.#commandsByIdentity.getOrInsertComputed(check.identity, () => this.#createCommand(check)),
      { default: '', file: ` > ${logPath}`, null: ' > /dev/null' }[check.stdout],
      { default: '', merged: ' 2>&1', null: ' 2>/dev/null' }[check.stderr],
      ...check.filters.map((filter) => ` | ${formatFilter(filter)}`),
    ].join('');
  }

  /** A narrowed check selects the module that was last edited when the command first appeared. */
  #createCommand({ kind, scope, hasTimeout, hasInlineVariable, hasExpansion }: CheckForm): string {
    const formatCommand = this.#workspace.project.checks[kind];
    const prefix = (hasInlineVariable ? 'SHOP_LOG=off ' : '') + (hasTimeout ? 'timeout 600 ' : '');
    const module = scope === 'project' ? undefined : this.#lastEditedModule;
    const key = prefix + formatCommand({ module, testNames: scope === 'test-names' ? [] : undefined });
    const variant = this.#variantCounts.get(key) ?? 0;
    this.#variantCounts.set(key, variant + 1);
    const testNames = [`case${variant % caseCount}`, `extra${variant}`];
    const command = formatCommand(scope === 'test-names' ? { module, testNames } : { module, variant });
    return prefix + command + (hasExpansion ? ' $FLAGS' : '');
  }

  #createEdit(recordedPath: string | undefined): SourceFile {
    const { project } = this.#workspace;
    const revision = ++this.#revision;
    if (recordedPath && isDocumentationFile(recordedPath)) return { path: 'NOTES.md', text: `Revision ${revision}\n` };
    if (recordedPath) {
      this.#lastEditedModule = moduleNames[
        Math.abs(hashText(dirname(recordedPath))) % moduleNames.length
      ] as ModuleName;
    }
    if (/[._/]tests?[._/]|[._]spec\./i.test(recordedPath ?? ''))
      return project.createTest(this.#lastEditedModule, revision);
    // The next source edit after a defect repairs it.
    if (this.#defectiveModule) this.#lastEditedModule = this.#defectiveModule;
    const defect = this.#defectiveModule ? undefined : this.#random.pick(defectChoices);
    this.#defectiveModule = defect && this.#lastEditedModule;
    return project.createSource(this.#lastEditedModule, revision, defect);
  }
}
