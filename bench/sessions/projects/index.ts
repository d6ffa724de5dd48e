import { go } from './go.ts';
import type { Project } from './project.ts';
import { python } from './python.ts';
import { rust } from './rust.ts';
import { typescript } from './typescript.ts';

export const projects: readonly Project[] = [typescript, python, go, rust];
