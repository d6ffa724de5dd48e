// The mock as a program: `node <bundle> <options as JSON> [log file]`.
import { createInterface } from 'node:readline';
import { createMock, elicitationRequest } from './mcp-mock.ts';

const sendMessage = (message: object) => process.stdout.write(`${JSON.stringify(message)}\n`);
const elicitationResolvers: (() => void)[] = [];

const elicit = () =>
  new Promise<void>((resolve) =>
    sendMessage({ jsonrpc: '2.0', id: elicitationResolvers.push(resolve), ...elicitationRequest }),
  );
const handleRequest = createMock(JSON.parse(process.argv[2] ?? '{}'), process.argv[3], elicit);

createInterface({ input: process.stdin }).on('line', async (line) => {
  const message = JSON.parse(line);
  if (!message.method) elicitationResolvers[message.id - 1]?.();
  const response = await handleRequest(message);
  if (response) sendMessage(response);
});
