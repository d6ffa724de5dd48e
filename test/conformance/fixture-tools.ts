// The tools that the suite's server scenarios call. The suite specifies their names.
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  type CallToolResult,
  CLIENT_CAPABILITIES_META_KEY,
  type ElicitRequestFormParams,
  type InputRequests,
  type InputRequiredResult,
  MissingRequiredClientCapabilityError,
  type ServerContext,
} from '@modelcontextprotocol/server';

type ToolResult = CallToolResult | InputRequiredResult;
type FormFields = ElicitRequestFormParams['requestedSchema']['properties'];
export type ToolHandler = (context: ServerContext, args: Record<string, unknown>) => ToolResult | Promise<ToolResult>;

export const createTextBlock = (text: string) => ({ type: 'text', text }) as const;
export const imageBlock = { type: 'image', mimeType: 'image/png', data: btoa('a picture') } as const;
export const createResourceBlock = (uri: string) =>
  ({ type: 'resource', resource: { uri, mimeType: 'text/plain', text: 'Embedded.' } }) as const;
export const createTextResult = (value: unknown) => ({
  content: [createTextBlock(typeof value === 'string' ? value : JSON.stringify(value))],
});

export const createFormRequest = (properties: FormFields, message = 'Please fill this in') =>
  ({
    method: 'elicitation/create',
    params: { message, requestedSchema: { type: 'object', properties } },
  }) as const;
const createSamplingRequest = (prompt: string) => ({
  method: 'sampling/createMessage' as const,
  params: { messages: [{ role: 'user' as const, content: createTextBlock(prompt) }], maxTokens: 100 },
});
const rootsRequest = { method: 'roots/list', params: {} } as const;
const stringSchema = { type: 'string' } as const;
const nameForm = createFormRequest({ name: stringSchema });
const enumValues = ['option1', 'option2', 'option3'];
const titledValues = enumValues.map((value) => ({ const: value, title: value.toUpperCase() }));
const expectedState = randomBytes(16).toString('hex');

export function verifyState(echoed: string): string {
  if (![expectedState, 'first', 'second'].includes(echoed)) throw new Error('The state was changed');
  return echoed;
}

/** Returns an `input_required` result, or undefined if every one of `inputRequests` has a response. */
export function requestMissingInput({ mcpReq }: ServerContext, inputRequests: InputRequests, requestState?: string) {
  const isComplete = Object.keys(inputRequests).every((key) => mcpReq.inputResponses?.[key]);
  return isComplete
    ? undefined
    : ({ resultType: 'input_required', inputRequests, requestState } as InputRequiredResult);
}

function createInputHandler(inputRequests: InputRequests, requestState?: string): ToolHandler {
  return (context) =>
    requestMissingInput(context, inputRequests, requestState) ??
    createTextResult({ 'state-ok': context.mcpReq.inputResponses });
}

function createElicitationHandler(fields: FormFields): ToolHandler {
  return async ({ mcpReq }) => createTextResult(await mcpReq.send(createFormRequest(fields)));
}

function getClientCapabilities({ mcpReq }: ServerContext): Record<string, unknown> {
  return (mcpReq.envelope as Record<string, Record<string, unknown>>)?.[CLIENT_CAPABILITIES_META_KEY] ?? {};
}

async function runSteps(onStep: (percent: number) => unknown): Promise<ToolResult> {
  for (const percent of [0, 50, 100]) {
    await onStep(percent);
    await sleep(50);
  }
  return createTextResult('Done');
}

const logProgress: ToolHandler = ({ mcpReq }) => runSteps((percent) => mcpReq.log('info', `${percent}% done`));

export const tools: Record<string, ToolHandler> = {
  test_simple_text: () => createTextResult('This is a simple text response for testing.'),
  test_image_content: () => ({ content: [imageBlock] }),
  test_audio_content: () => ({ content: [{ type: 'audio', mimeType: 'audio/wav', data: btoa('a sound') }] }),
  test_embedded_resource: () => ({ content: [createResourceBlock('test://embedded-resource')] }),
  test_multiple_content_types: () => ({
    content: [createTextBlock('Three kinds'), imageBlock, createResourceBlock('test://mixed')],
  }),
  test_error_handling: () => ({ ...createTextResult('This tool always fails'), isError: true }),
  test_tool_with_logging: logProgress,
  test_logging_tool: logProgress,
  test_tool_with_progress: ({ mcpReq: { _meta, notify } }) =>
    runSteps(
      (progress) =>
        _meta?.progressToken !== undefined &&
        notify({
          method: 'notifications/progress',
          params: { progressToken: _meta.progressToken, progress, total: 100 },
        }),
    ),
  test_sampling: async ({ mcpReq }, { prompt }) =>
    createTextResult(await mcpReq.send(createSamplingRequest(String(prompt)))),
  test_elicitation: createElicitationHandler({ username: stringSchema, email: stringSchema }),
  test_elicitation_sep1034_defaults: createElicitationHandler({
    name: { type: 'string', default: 'John Doe' },
    age: { type: 'integer', default: 30 },
    score: { type: 'number', default: 95.5 },
    status: { type: 'string', enum: ['active', 'inactive', 'pending'], default: 'active' },
    verified: { type: 'boolean', default: true },
  }),
  test_elicitation_sep1330_enums: createElicitationHandler({
    untitledSingle: { type: 'string', enum: enumValues },
    titledSingle: { type: 'string', oneOf: titledValues },
    legacyEnum: { type: 'string', enum: enumValues, enumNames: titledValues.map(({ title }) => title) },
    untitledMulti: { type: 'array', items: { type: 'string', enum: enumValues } },
    titledMulti: { type: 'array', items: { anyOf: titledValues } },
  }),
  test_missing_capability(context) {
    if (getClientCapabilities(context).sampling) return createTextResult('Done');
    throw new MissingRequiredClientCapabilityError({ requiredCapabilities: { sampling: {} } });
  },
  test_streaming_elicitation: createInputHandler({ user_name: nameForm }),
  test_input_required_result_elicitation: createInputHandler({ user_name: nameForm }),
  test_input_required_result_sampling: createInputHandler({
    capital_question: createSamplingRequest('What is the capital of France?'),
  }),
  test_input_required_result_list_roots: createInputHandler({ client_roots: rootsRequest }),
  test_input_required_result_request_state: createInputHandler(
    { confirm: createFormRequest({ ok: { type: 'boolean' } }) },
    expectedState,
  ),
  test_input_required_result_tampered_state: createInputHandler(
    { confirm: createFormRequest({ ok: { type: 'boolean' } }) },
    expectedState,
  ),
  test_input_required_result_multiple_inputs: createInputHandler(
    { user_name: nameForm, greeting: createSamplingRequest('Greet me'), client_roots: rootsRequest },
    expectedState,
  ),
  test_input_required_result_multi_round: (context) =>
    (context.mcpReq.requestState() === 'second'
      ? undefined
      : requestMissingInput(context, { step1: nameForm }, 'first')) ??
    requestMissingInput(context, { step2: createFormRequest({ color: stringSchema }) }, 'second') ??
    createTextResult('Done'),
  test_input_required_result_capabilities(context, args) {
    const { sampling: supportsSampling, elicitation } = getClientCapabilities(context);
    return createInputHandler({
      ...(supportsSampling ? { a: createSamplingRequest('Hello') } : {}),
      ...(elicitation ? { b: nameForm } : {}),
    })(context, args);
  },
  test_region: (_, args) => createTextResult(args),
  json_schema_2020_12_tool: (_, args) => createTextResult(args),
};

export const schemas: Record<string, object> = {
  test_region: { properties: { region: { type: 'string', 'x-mcp-header': 'Region' } } },
  json_schema_2020_12_tool: {
    $schema: 'https://json-schema.org/draft/2020-12/schema',
    $defs: {
      address: { $anchor: 'addressDef', type: 'object', properties: { street: stringSchema, city: stringSchema } },
    },
    properties: { name: stringSchema, address: { $ref: '#/$defs/address' }, phone: stringSchema, email: stringSchema },
    allOf: [{ anyOf: [{ required: ['phone'] }, { required: ['email'] }] }],
    if: { required: ['address'] },
    // biome-ignore lint/suspicious/noThenProperty: a keyword of JSON Schema
    then: { required: ['phone'] },
    else: { required: ['email'] },
    additionalProperties: false,
  },
};
