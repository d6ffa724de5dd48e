import type { StepResult } from './agent.ts';

/** How the model calls tools: from JavaScript that it writes, or one by one. */
export type ToolStyle = 'code' | 'flat';

export interface ScriptedCall {
  namespace?: string;
  name: string;
  input: object | string;
}

export interface ToolResult extends StepResult {
  /** The session of a command that yielded. */
  sessionId?: number;
}

/** One output item of a response, with the calls that it contains and a decoder for their output. */
export interface EncodedCalls<C extends ScriptedCall> {
  item: object;
  calls: C[];
  decode(output: string): ToolResult[];
}

export function encodeCalls<C extends ScriptedCall>(style: ToolStyle, calls: C[]): EncodedCalls<C>[] {
  const scriptCalls = calls.filter((call) => style === 'code' && call.namespace !== 'collaboration');
  const directCalls = calls.filter((call) => !scriptCalls.includes(call)).map(encodeDirectCall);
  return scriptCalls.length > 0 ? [encodeScript(scriptCalls), ...directCalls] : directCalls;
}

function encodeDirectCall<C extends ScriptedCall>(call: C): EncodedCalls<C> {
  const { namespace, name, input } = call;
  const item =
    typeof input === 'string'
      ? { type: 'custom_tool_call', name, input }
      : { type: 'function_call', namespace, name, arguments: JSON.stringify(input) };
  return { item, calls: [call], decode: (output) => [decodeText(call, output)] };
}

function decodeText({ namespace }: ScriptedCall, text: string): ToolResult {
  const [, header, output] = text.match(/^(.*?Wall time.*?\nOutput:\n?)(.*)$/s) ?? [];
  if (header === undefined || output === undefined) return { output: text, failed: namespace !== 'collaboration' };
  const sessionId = header.match(/session ID (\d+)/)?.[1];
  return { output, failed: /code:? -?[1-9]/.test(header), sessionId: sessionId ? Number(sessionId) : undefined };
}

function encodeScript<C extends ScriptedCall>(calls: C[]): EncodedCalls<C> {
  const expressions = calls.map(({ namespace, name, input }) => {
    const tool = namespace ? `${namespace}__${name}` : name;
    return `(async () => tools.${tool}(${JSON.stringify(input)}))().catch((error) => ({ thrown: String(error) }))`;
  });
  const input = `// @exec: {"yield_time_ms": 120000, "max_output_tokens": 100000}\ntext(await Promise.all([${expressions}]))`;
  const decode = (output: string) => {
    const values = output.match(/^Script completed\n.*?Output:\n(.*)$/s)?.[1];
    return values ? JSON.parse(values).map(decodeScriptValue) : calls.map(() => ({ output, failed: true }));
  };
  return { item: { type: 'custom_tool_call', name: 'exec', input }, calls, decode };
}

interface ScriptValue {
  thrown?: string;
  output?: string;
  exit_code?: number;
  session_id?: number;
  content?: { text?: string }[];
  isError?: boolean;
}

function decodeScriptValue(value: ScriptValue): ToolResult {
  return {
    output: value.thrown ?? value.output ?? value.content?.map(({ text }) => text).join('') ?? JSON.stringify(value),
    failed: Boolean(value.thrown || value.exit_code || value.isError),
    sessionId: value.session_id,
  };
}
