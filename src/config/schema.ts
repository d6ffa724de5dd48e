import * as z from 'zod';
import { checkClasses } from '../engine/operation.ts';
import { defaultSettings, efforts, readModes } from '../engine/settings.ts';

const effortSchema = z.enum(efforts).describe('How much wasted work to accept for each unit of hidden latency.');
/** A name with a stray or invisible space, as copied from a web page, would match nothing. */
const nameSchema = z
  .string()
  .regex(
    /^(?! )[^\u00a0\u2000-\u200f\u202f\ufeff]+(?<! )$/,
    'must not be empty, have a space at either end, or contain a special space character',
  );
const nameListSchema = z.array(nameSchema);
const lifetimeSchema = z.int().min(0).max(600_000);

const ruleSchema = z
  .strictObject({
    trigger: nameSchema.describe('The tool whose result triggers the prefetch.'),
    tool: nameSchema.describe('The tool to call.'),
    args: z.record(z.string(), z.json()).optional().describe('Constants, or selectors: $args.x, $result.x, $item.x.'),
    forEach: z
      .string()
      .regex(/^\$(args|result)($|[.[])/, 'must start with $args or $result, as in "$result.items"')
      .optional()
      .describe('A selector for a list. Each item gives one prefetch.'),
    limit: z.int().min(1).max(100).optional().describe('The maximum number of list items to use.'),
  })
  .superRefine(({ args = {}, forEach }, context) => {
    // Both errors would otherwise be silent: a constant is sent to the server, or the rule never fires.
    for (const [path, text] of listStrings(args, ['args'])) {
      const addIssue = (message: string) => context.addIssue({ code: 'custom', path, message });
      if (/^\$(arg|arguments|results|items|)[.[]/.test(text))
        addIssue('a selector starts with $args, $result or $item');
      if (/^\$item($|[.[])/.test(text) && !forEach) addIssue('$item needs "forEach", as in "forEach": "$result.items"');
    }
  });

function listStrings(value: unknown, path: PropertyKey[]): [PropertyKey[], string][] {
  if (typeof value === 'string') return [[path, value]];
  return Object.entries(value ?? {}).flatMap(([key, child]) =>
    listStrings(child, [...path, Array.isArray(value) ? +key : key]),
  );
}

const readSettingsShape = {
  mode: z.enum(readModes).describe('annotated needs readOnlyHint; strict also needs the allow list; off only relays.'),
  effort: effortSchema,
  allow: nameListSchema.describe(
    'Tools that may be prefetched although they are excluded by default. * is a wildcard.',
  ),
  deny: nameListSchema.describe('Tools that are never prefetched. Overrides every other setting. * is a wildcard.'),
  lifetimeMs: lifetimeSchema.describe('How long a prefetched result may be served, in milliseconds.'),
  lifetimeMsByTool: z
    .record(z.string(), lifetimeSchema)
    .describe('The lifetime for each tool. 0 disables its prefetching.'),
  minLatencyMs: z.int().min(0).max(60_000).describe('Tools with a lower expected latency are not prefetched.'),
  callsPerMinute: z.int().min(0).max(6000).describe('The maximum number of prefetches for one server in a minute.'),
  concurrency: z.int().min(1).max(64).describe('The maximum number of concurrent prefetches for one server.'),
  rules: z.array(ruleSchema).max(1000).describe('Explicit prediction rules.'),
};

const oauthSchema = z
  .strictObject({
    clientId: z.string().min(1).describe('The ID of a client that you registered with the authorization server.'),
    clientSecret: z.string().min(1).describe('The client secret. Environment variables are expanded.'),
    clientMetadataUrl: z
      .url({ protocol: /^https$/, error: 'must be an https:// URL' })
      .describe('The URL of a client metadata document that you host.'),
    callbackPort: z.int().min(1).max(65_535).describe('A fixed port for the redirect to 127.0.0.1.'),
    scope: z.string().min(1).describe('The scopes to request instead of those that the server advertises.'),
  })
  .partial();

const serverSchema = z
  .strictObject({
    ...readSettingsShape,
    command: z.array(z.string()).min(1).describe('The program that starts this server, and its arguments.'),
    url: z
      .string()
      .regex(/^(https?:\/\/\S|\$\{)/, 'must start with https:// or http://')
      .describe('The URL of this server. Environment variables are expanded.'),
    headers: z
      .record(z.string(), z.string())
      .describe('The HTTP headers that doctor and auth send. Environment variables are expanded.'),
    oauth: oauthSchema.describe('Overrides of the OAuth defaults.'),
  })
  .partial()
  .refine(({ command, url }) => !(command && url), 'set either "command" or "url"');

export const configSchema = z
  .strictObject({
    $schema: z.string().describe('The JSON Schema that an editor validates this file against.'),
    version: z.literal(1).describe('The format version of this file.'),
    effort: effortSchema,
    rulesOnly: z.boolean().describe("Speculate only on calls that the client's rules allow without a prompt."),
    statsTool: z.boolean().describe('Offer the speculate__stats tool to the agent.'),
    streamSignals: z.boolean().describe('Act on tool calls that the model is still streaming, from any source.'),
    checks: z
      .strictObject({
        enabled: z.boolean().describe('Execute checks speculatively.'),
        effort: effortSchema,
        lowPriority: z.boolean().describe('Run jobs at the lowest CPU priority until the agent waits for them.'),
        pin: z.partialRecord(z.enum(checkClasses), nameSchema).describe('The command to use for each check class.'),
        exclude: nameListSchema.describe('Commands that are never executed speculatively. * is a wildcard.'),
      })
      .partial()
      .describe('Settings for test, lint, type-check and build commands.'),
    reads: z.strictObject(readSettingsShape).partial().describe('Settings for every MCP server.'),
    servers: z.record(z.string(), serverSchema).describe('Settings for individual MCP servers, by name.'),
    state: z
      .strictObject({
        path: z.string().min(1).describe('The directory for model state, usage, traces and credentials.'),
        retentionDays: z.int().min(1).max(3650).describe('The number of days to keep unused model state and traces.'),
        maxBytes: z.int().min(65_536).describe('The maximum size of the model state, in bytes.'),
      })
      .partial()
      .describe('Settings for data that persists between sessions.'),
  })
  .partial();

/** The JSON Schema keywords that the parser and the tests read. */
export interface JsonSchema {
  description?: string;
  default?: unknown;
  properties?: Record<string, JsonSchema>;
  additionalProperties?: JsonSchema | false;
  items?: JsonSchema;
  propertyNames?: { enum?: string[] };
}

/** Returns the JSON Schema that the package ships for editors, and from which the parser derives suggestions. */
export function createJsonSchema(): JsonSchema {
  const schema = z.toJSONSchema(configSchema, { target: 'draft-7' }) as JsonSchema;
  addDefaults(schema, defaultSettings);
  return Object.assign(schema, { title: 'Speculate configuration', allowComments: true, allowTrailingCommas: true });
}

function addDefaults({ properties = {} }: JsonSchema, defaults: object): void {
  for (const [key, value] of Object.entries(defaults)) {
    if (typeof value === 'object') addDefaults(properties[key] ?? {}, value);
    else if (properties[key]) properties[key].default = value;
  }
}

export type Config = z.infer<typeof configSchema>;
export type ServerConfig = z.infer<typeof serverSchema>;
export type OAuthConfig = z.infer<typeof oauthSchema>;
