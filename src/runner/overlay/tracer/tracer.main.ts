// The syscall tracer of one isolated run: starts the sandbox under a seccomp filter, and handles its syscalls.
import { readFileSync, writeFileSync } from 'node:fs';
import { toFailure } from '../../runner.ts';
import type { TraceRequest, TracerEvent } from './protocol.ts';
import { SeccompListener } from './seccomp.ts';
import { launchSandbox, traceSyscalls } from './trace-loop.ts';

const [stdin, stdout] = [0, 1];

function sendTracerEvent(event: TracerEvent): void {
  writeFileSync(stdout, `${JSON.stringify(event)}\n`);
}

try {
  const request: TraceRequest = JSON.parse(readFileSync(stdin, 'utf8'));
  sendTracerEvent({
    result: traceSyscalls(request, new SeccompListener(await launchSandbox(request), stdout), sendTracerEvent),
  });
} catch (error) {
  sendTracerEvent({ failure: toFailure(error) });
} finally {
  // The process group contains the sandbox's init process, whose exit kills all other processes of the sandbox.
  process.kill(-process.pid, 'SIGKILL');
}
