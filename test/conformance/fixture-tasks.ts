// The tools that the scenarios of the tasks extension call.
import { setTimeout as sleep } from 'node:timers/promises';
import type { ServerContext } from '@modelcontextprotocol/server';
import {
  declaresTasksExtension,
  InMemoryTaskStore,
  type TaskHandle,
  TasksExtension,
} from '@modelcontextprotocol/server/ext/tasks';
import { createFormRequest, createTextResult, requestMissingInput, type ToolHandler } from './fixture-tools.ts';

const store = new InMemoryTaskStore();
export const tasks = new TasksExtension(store);

const nameForm = createFormRequest({ name: { type: 'string' } });
const confirmForm = createFormRequest({ confirm: { type: 'boolean' } });

async function startTask(context: ServerContext, runTask: (task: TaskHandle) => Promise<void>) {
  const created = await tasks.create(context);
  // A cancelled task rejects, and the store has already recorded the cancellation.
  runTask(store.handle(created.taskId)).catch(() => {});
  return created;
}

export const taskTools: Record<string, ToolHandler> = {
  greet: (_, args) => createTextResult(`Hello, ${args.name}!`),
  slow_compute: (context, { seconds }) =>
    declaresTasksExtension(context)
      ? startTask(context, async (task) => {
          await sleep(Number(seconds) * 1000, undefined, { signal: task.signal });
          await task.complete(createTextResult('Done'));
        })
      : createTextResult('Done'),
  failing_job: (context) =>
    startTask(context, (task) => task.complete({ ...createTextResult('Tool error'), isError: true })),
  protocol_error_job: (context) => startTask(context, (task) => task.fail({ code: -32603, message: 'Internal error' })),
  confirm_delete: (context) =>
    startTask(context, async (task) =>
      task.complete(createTextResult(await task.requireInput({ confirm: confirmForm }))),
    ),
  multi_input: (context) =>
    startTask(context, async (task) =>
      task.complete(createTextResult(await task.requireInput({ name: nameForm, confirm: confirmForm }))),
    ),
  test_tool_with_task: (context) =>
    requestMissingInput(context, { user_name: nameForm }) ??
    startTask(context, (task) => task.complete(createTextResult(context.mcpReq.inputResponses))),
};
