import type { Server } from 'node:http';
import { listenOnLoopback } from '../../src/platform/loopback.ts';
import type { Scope } from './files.ts';

/** Listens on a free loopback port until `scope` ends, and returns the origin. */
export function listenForTest(scope: Scope, server: Server): Promise<string> {
  scope.onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  return listenOnLoopback(server);
}
