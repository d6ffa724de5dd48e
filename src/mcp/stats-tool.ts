/** The tool through which the agent reads the session's metrics. One read source in each session offers the tool. */
export const statsTool = {
  name: 'speculate__stats',
  description:
    "Speculate's metrics for this session, by server and tool: hit rate, time saved, time wasted, and the age of served results.",
  inputSchema: { type: 'object', properties: {} },
  annotations: { title: 'Speculate statistics', readOnlyHint: true, openWorldHint: false },
} as const;
