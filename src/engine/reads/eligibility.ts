import { splitWords } from '../../util/text.ts';
import type { ServerInfo, ToolInfo } from '../events.ts';
import type { McpRead } from '../operation.ts';
import { getReadSettings, getToolLifetimeMs, matchesAnyPattern, type Settings } from '../settings.ts';

/** Whether a tool may be prefetched, with a `reason` for the user. */
export interface Eligibility {
  eligible: boolean;
  reason: string;
}

const toWordSet = (words: string) => new Set(words.split(' '));

const readVerbs = toWordSet(
  'get list read search find fetch query retrieve describe show view lookup count check inspect browse explain preview',
);
const writeVerbs = toWordSet(
  'create update delete remove replace write edit insert append add set put patch rename move send submit save upload ' +
    'push merge apply modify cancel close clear reset drop install deploy publish kill stop restart toggle',
);
/** A call that blocks, dequeues or advances a cursor has an effect even if its result is discarded. */
const statefulVerbs = toWordSet(
  'wait sleep poll watch listen subscribe next select switch open reveal focus receive consume pop dequeue drain ' +
    'trigger start run execute exec think thinking ask prompt',
);
const interactionVerbs = toWordSet('navigate click hover press drag tap swipe scroll');
const nondeterministicNouns = toWordSet('now clock random uuid screenshot');
/** Without parameters, a tool with such a name returns mutable state. */
const mutableStateNouns = toWordSet(
  'current active snapshot status state console logs messages events notifications time',
);
/** For a tool with such a name, `filename` is an input. For any other it may be an output path. */
const fileNouns = toWordSet('read file files');
const secretNouns = toWordSet('env secret secrets password passwords credential credentials');

const waitParamPattern = /^(wait(_.+)?|sleep|delay|duration|long_poll|poll(_.+)?|follow|time|timeout(_.+)?)$/;
const outputParamPattern =
  /^((out|output|save|download|dest|destination)_(to|as|file|filename|path|dir|directory)|outfile)/;
const stateParamPattern = /thought|^(session|tab)_(id|index|idx)$/;

/**
 * Whether calls of `tool` count as reads. Any other call is a write, and invalidates prefetched results.
 *
 * The read-only hint or an allow-list pattern suffices unless the name has a write verb, which only the exact name on
 * the allow list overrides. The deny list does not turn a read into a write.
 */
export function isRead(server: string, tool: ToolInfo, settings: Settings): boolean {
  const { allow } = getReadSettings(settings, server);
  if (allow.includes(tool.name)) return true;
  return (tool.readOnly || matchesAnyPattern(tool.name, allow)) && !writeVerbs.has(getToolVerb(tool.name));
}

/** For transcripts, which record no hints. A live session never relies on `name` alone. */
export function isNamedLikeRead(name: string): boolean {
  return readVerbs.has(getToolVerb(name));
}

/** Applies `settings` and the tool list. A session may still exclude `tool` as too fast or too volatile. */
export function getEligibility(server: ServerInfo, tool: ToolInfo, settings: Settings): Eligibility {
  const readSettings = getReadSettings(settings, server.name);
  const { mode, allow, deny } = readSettings;
  const excludeTool = (reason: string) => ({ eligible: false, reason });
  if (mode === 'off') return excludeTool('the mode is off');
  if (matchesAnyPattern(tool.name, deny)) return excludeTool('on the deny list');
  if (getToolLifetimeMs(readSettings, tool.name) === 0) return excludeTool('the lifetime is 0');
  const isAllowed = matchesAnyPattern(tool.name, allow);
  if (!isRead(server.name, tool, settings))
    return excludeTool(tool.readOnly || isAllowed ? 'named like a tool that writes' : 'not declared read-only');
  if (mode === 'strict' && !isAllowed) return excludeTool('strict mode requires an entry on the allow list');
  if (server.location === 'connector' && !isAllowed)
    return excludeTool('a hosted connector requires an entry on the allow list');
  const exclusion = allow.includes(tool.name) ? undefined : findToolExclusion(server, tool);
  if (exclusion) return excludeTool(`${exclusion}; the exact name on the allow list overrides this`);
  return { eligible: true, reason: isAllowed ? 'on the allow list' : 'declared read-only' };
}

function findToolExclusion(server: ServerInfo, { name, params }: ToolInfo): string | undefined {
  const words = splitWords(name);
  const interactionTool = server.tools.find((tool) => !tool.readOnly && interactionVerbs.has(getToolVerb(tool.name)));
  if (interactionTool) return `the server controls a live session (${interactionTool.name})`;
  if (statefulVerbs.has(getToolVerb(name)) || /thinking$/i.test(name))
    return 'named like a tool that waits or keeps state';
  if (words.some((word) => nondeterministicNouns.has(word))) return 'named like a nondeterministic tool';
  if (secretNouns.has(words.at(-1) ?? '')) return 'named like a tool that returns secrets';
  return params && findParameterExclusion(name, params);
}

/** Applies the parameter rules to one call's arguments, for clients that do not expose a tool's schema. */
export function findArgumentExclusion({ tool, args }: McpRead): string | undefined {
  return findParameterExclusion(tool, Object.keys(args));
}

function findParameterExclusion(tool: string, params: readonly string[]): string | undefined {
  const words = splitWords(tool);
  const findParam = (pattern: RegExp) => params.find((param) => pattern.test(splitWords(param).join('_')));
  if (params.length === 0 && words.some((word) => mutableStateNouns.has(word))) return 'returns a state that changes';
  const readsFiles = words.some((word) => fileNouns.has(word));
  const outputParam = findParam(outputParamPattern) ?? (readsFiles ? undefined : findParam(/^filename$/));
  if (findParam(waitParamPattern)) return `may wait (${findParam(waitParamPattern)})`;
  if (outputParam) return `may write a file (${outputParam})`;
  return findParam(stateParamPattern) && `may keep state between calls (${findParam(stateParamPattern)})`;
}

/** Returns the first listed verb in `name`: `get` in `get_next_release`, `delete` in `github_delete_list`. */
function getToolVerb(name: string): string {
  const verbSets = [readVerbs, writeVerbs, statefulVerbs, interactionVerbs];
  return splitWords(name).find((word) => verbSets.some((verbs) => verbs.has(word))) ?? '';
}
