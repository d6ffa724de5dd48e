import { claude } from './claude/definition.ts';
import type { ClientDefinition } from './client.ts';
import { codex } from './codex/definition.ts';

export const clients: readonly ClientDefinition[] = [claude, codex];
