import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants, openSync } from 'node:fs';
import { Socket } from 'node:net';
import { join } from 'node:path';
import { FifoReader, makeFifos } from '../../platform/fifo.ts';
import { getProgramPath } from '../../platform/package-files.ts';
import { ProcessTree, signalGroup } from '../../platform/process-table.ts';
import { withTimeout } from '../../util/async.ts';
import type { CheckSpec, Launch } from '../runner.ts';
import {
  createMessageReader,
  eventFifoName,
  requestFifoName,
  type SupervisedCommand,
  type SupervisorEvent,
  type SupervisorExitStatus,
  type SupervisorRequest,
} from './protocol.ts';

/** Longer than the supervisor's escalation from SIGINT to SIGKILL. */
const stopTimeoutMs = 4000;

/** Starts and controls one supervisor process. */
export class SupervisorClient {
  /** Resolves once every process of the job has exited. */
  readonly exitStatus: Promise<SupervisorExitStatus>;
  readonly #requestSocket: Socket;
  readonly #killController = new AbortController();
  #isListening = false;
  #isStopped = false;
  #pendingRequests: SupervisorRequest[] = [];
  #pid: number | undefined;
  #resolveExitStatus: (exitStatus: SupervisorExitStatus) => void = () => {};

  /** Starts the supervisor, which waits for `runCommand`. `dir` is the job's private directory. */
  static async start(dir: string, spec: CheckSpec): Promise<SupervisorClient> {
    await makeFifos([join(dir, requestFifoName), join(dir, eventFifoName)]);
    return new SupervisorClient(dir, spec.launch ?? createLaunch(spec), !spec.launch && !spec.sandbox);
  }

  /** `trustsPids` is false in a sandbox, whose events are untrusted and whose pids belong to another namespace. */
  private constructor(dir: string, launch: Launch, trustsPids: boolean) {
    const fd = openSync(join(dir, requestFifoName), constants.O_RDWR);
    this.#requestSocket = new Socket({ fd, readable: false }).on('error', () => {});
    const onChunk = createMessageReader<SupervisorEvent>((event) => this.#onEvent(event));
    const eventReader = new FifoReader(join(dir, eventFifoName), (chunk) => {
      try {
        onChunk(chunk);
      } catch {
        void this.stop();
      }
    });
    let hasExited = false;
    const { promise, resolve } = Promise.withResolvers<SupervisorExitStatus>();
    this.#resolveExitStatus = (exitStatus) => {
      hasExited = true;
      resolve(exitStatus);
    };
    this.exitStatus = promise.finally(() => {
      eventReader.close();
      this.#requestSocket.destroy();
    });
    const onExit = async () => {
      if (!hasExited) eventReader.drain();
      if (!hasExited && trustsPids && this.#pid) await new ProcessTree(this.#pid).stop();
      this.#resolveExitStatus({
        type: 'failed',
        detail: `the supervisor ${this.#isListening ? 'exited unexpectedly' : 'did not start'}`,
      });
    };
    const argv = [process.execPath, getProgramPath('supervisor'), dir];
    Promise.resolve()
      .then(() => launch(argv, this.#killController.signal))
      .then(onExit, onExit);
  }

  runCommand(command: SupervisedCommand): void {
    this.#sendRequest({ type: 'run', command });
  }

  promote(): void {
    this.#sendRequest({ type: 'promote' });
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#requestSocket.destroy();
    // A supervisor that is not listening yet has no command, and exits when it finds the request FIFO closed.
    if (!this.#isListening) this.#resolveExitStatus({ type: 'failed', detail: 'the job was stopped' });
    if (await withTimeout(stopTimeoutMs, this.exitStatus)) return;
    this.#killController.abort();
    const detail = `the supervisor did not exit within ${stopTimeoutMs} ms of SIGKILL`;
    this.#resolveExitStatus((await withTimeout(stopTimeoutMs, this.exitStatus)) ?? { type: 'failed', detail });
  }

  #onEvent(event: SupervisorEvent): void {
    if (event.type === 'started') this.#pid = event.pid;
    else if (event.type !== 'listening') this.#resolveExitStatus(event);
    else {
      this.#isListening = true;
      for (const request of this.#pendingRequests.splice(0)) this.#sendRequest(request);
    }
  }

  #sendRequest(request: SupervisorRequest): void {
    if (this.#isStopped) return;
    if (this.#isListening) this.#requestSocket.write(`${JSON.stringify(request)}\n`);
    else this.#pendingRequests.push(request);
  }
}

/** The supervisor gets a new session, so that it survives a kill of the host's process group and can stop the job. */
function createLaunch({ sandbox, check }: CheckSpec): Launch {
  return (argv, signal) => {
    const [program = '', ...args] = [...(sandbox?.launcher ?? []), ...argv];
    const env = sandbox?.env ?? { PATH: process.env.PATH };
    const child = spawn(program, args, { cwd: check.cwd, env, stdio: 'ignore', detached: true });
    signal.addEventListener('abort', () => child.pid && signalGroup(child.pid, 'SIGKILL'));
    return once(child, 'exit');
  };
}
