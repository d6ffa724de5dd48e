// The mock on HTTP as a program: `node <bundle> <options as JSON>`. It prints its URL.
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { createMockListener } from '../../test/harness/mcp-mock-http.ts';

const server = createServer({ keepAliveTimeout: 0 }, createMockListener(JSON.parse(process.argv[2] ?? '{}')));
server.listen(0, '127.0.0.1', () => console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`));
