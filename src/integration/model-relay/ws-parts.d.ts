// ws exports its frame parser, which @types/ws does not declare.
import type { Writable } from 'node:stream';

declare module 'ws' {
  interface Limits {
    isServer: boolean;
    maxPayload: number;
  }
  export class PerMessageDeflate {
    static readonly extensionName: string;
    constructor(options: Limits);
    accept(configurations: object[]): void;
    cleanup(): void;
  }
  export class Receiver extends Writable {
    constructor(options: Limits & { extensions?: Record<string, PerMessageDeflate> });
  }
  export const extension: { parse(header: string): Record<string, object[]> };
}
