import type { ComponentChildren } from 'preact';
import { type Failure, failureReasons } from '../../engine/failure.ts';
import type { StoredOperation } from '../../stats/trace-format.ts';
import { formatMs, formatPercent } from '../../util/format.ts';
import { Card, InlineMarkdown } from './components.tsx';
import { formatElapsedTime, formatItemName, formatOperationName } from './labels.ts';
import { OutcomeLabel } from './shapes.tsx';
import { type CallItem, type JobItem, listItemOperations, type TimelineItem } from './timeline.ts';

const executionModeLabels = {
  tracked: 'Isolated, with read-set tracking',
  untracked: 'Isolated',
  'in-place': 'In place, in the worktree',
};

const keyboardShortcuts = [
  ['← →', 'Previous or next'],
  ['+ −', 'Zoom, or scroll'],
  ['Shift ← →', 'Pan, or drag'],
  ['0', 'Fit the session'],
];

export function Details({ item, start }: { item: TimelineItem | undefined; start: number }) {
  return (
    <Card title="Details" toolbar={item && <OutcomeLabel outcome={item.outcome} />}>
      <div class="details" aria-live="polite">
        {item ? (
          <>
            <p class="item-name">{formatItemName(item)}</p>
            <dl>
              {item.type === 'job' ? <JobFields job={item} /> : <CallFields call={item} />}
              <Field name="Started">{formatElapsedTime(item.start - start, 2)}</Field>
              <OperationFields operation={listItemOperations(item)[0]} />
            </dl>
          </>
        ) : (
          <>
            <p class="muted">Select a job or a call to see the reason for its prediction, and its outcome.</p>
            <dl>
              {keyboardShortcuts.map(([key = '', action]) => (
                <Field key={key} name={key.split(' ').map((name) => <kbd key={name}>{name}</kbd>)}>
                  {action}
                </Field>
              ))}
            </dl>
          </>
        )}
      </div>
    </Card>
  );
}

function JobFields({ job }: { job: JobItem }) {
  const { launch, served, discard, readyAt } = job;
  return (
    <>
      <Field name="Prediction">
        <span class="capitalized">{launch.why}</span>
      </Field>
      <Field name="Probability">
        {formatPercent(launch.probability)}
        <div class="meter">
          <div class="fraction-bar" style={{ width: formatPercent(launch.probability) }} />
        </div>
      </Field>
      {served && (
        <Field name="Served">
          <ServedSummary lookup={served} />
        </Field>
      )}
      {discard && (
        <Field name="Discarded">
          <FailureSummary failure={discard} />
        </Field>
      )}
      {job.outcome !== 'not-run' && (
        <Field name="Run time">
          {formatMs((readyAt ?? job.end) - job.start)}
          {discard?.cpuMs ? `, with ${formatMs(discard.cpuMs)} of CPU` : ''}
          {readyAt === undefined && (discard ? ', unfinished' : ' so far')}
        </Field>
      )}
      {launch.work.kind === 'check' && <Field name="Mode">{executionModeLabels[launch.way]}</Field>}
      <Field name="Epoch">{launch.epoch}</Field>
    </>
  );
}

function CallFields({ call: { call, lookups } }: { call: CallItem }) {
  return (
    <>
      {lookups.map((lookup) => (
        <Field key={lookup} name={lookup.type === 'miss' ? 'Missed' : 'Served'}>
          {lookups.length > 1 && <code class="line">{formatOperationName(lookup.work)}</code>}
          {lookup.type === 'miss' ? <FailureSummary failure={lookup} /> : <ServedSummary lookup={lookup} />}
          {lookup.type === 'miss' && lookup.waitedMs >= 1 && <small>Delayed by {formatMs(lookup.waitedMs)}.</small>}
        </Field>
      ))}
      <Field name="Duration">
        {formatMs(call.ms)}
        {call.failed && ', and failed'}
      </Field>
    </>
  );
}

function ServedSummary({ lookup: { type, hiddenMs, waitedMs } }: { lookup: NonNullable<JobItem['served']> }) {
  return (
    <>
      <b class={hiddenMs > 0 ? 'saved' : ''}>
        {formatMs(Math.abs(hiddenMs))} of wait {hiddenMs < 0 ? 'added' : 'removed'}
      </b>
      <small>
        The job was {type === 'hit' ? 'finished' : 'still running'} at the lookup, which took {formatMs(waitedMs)}.
      </small>
    </>
  );
}

function FailureSummary({ failure: { reason, detail } }: { failure: Failure }) {
  const { means, advice }: { means: string; advice?: string } = failureReasons[reason];
  return (
    <>
      <span class="capitalized">{means}</span>
      {detail && <code class="line">{detail}</code>}
      {advice && (
        <small>
          <InlineMarkdown text={advice} />
        </small>
      )}
    </>
  );
}

function OperationFields({ operation }: { operation: StoredOperation | undefined }) {
  if (!operation) return null;
  if (operation.kind === 'check') return <Field name="Directory">{operation.cwd}</Field>;
  const args = Object.entries(operation.args);
  return (
    <Field name="Arguments">
      {args.map(([name, hash]) => (
        <code key={name} class="line">{`${name}: #${hash}`}</code>
      ))}
      {args.length > 0 ? <small>Only hashes of the values are kept.</small> : 'None'}
    </Field>
  );
}

function Field({ name, children }: { name: ComponentChildren; children: ComponentChildren }) {
  return (
    <>
      <dt>{name}</dt>
      <dd>{children}</dd>
    </>
  );
}
