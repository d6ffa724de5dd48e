import { useLayoutEffect, useState } from 'preact/hooks';
import type { TraceChunk } from '../api.ts';

type Query = Record<string, string | number>;

const pollIntervalMs = 1000;
const token = new URLSearchParams(location.search).get('token') ?? '';

export function createUrl(path: string, query: Query = {}): string {
  return `${path}?${new URLSearchParams({ ...query, token })}`;
}

async function fetchApi(path: string, query: Query, signal: AbortSignal): Promise<string> {
  const response = await fetch(createUrl(`api/${path}`, query), { signal });
  if (!response.ok) throw new Error(await response.text());
  return response.text();
}

/**
 * Repeats `pollOnce` while the page is visible, until the returned function is called. Call this from a layout effect,
 * because `useEffect` would wait for the next frame.
 */
function startPolling(pollOnce: (signal: AbortSignal) => Promise<void>, onFailure = () => {}): () => void {
  const controller = new AbortController();
  const runLoop = async () => {
    if (controller.signal.aborted) return;
    if (!document.hidden) await pollOnce(controller.signal).catch(() => controller.signal.aborted || onFailure());
    setTimeout(runLoop, pollIntervalMs);
  };
  void runLoop();
  return () => controller.abort();
}

/** Returns the latest response from the API endpoint `path`. `data` keeps its value while the server is offline. */
export function usePolling<T>(path: string, query: Query = {}): { data?: T; isOffline?: boolean } {
  const [state, setState] = useState<{ data?: T; isOffline?: boolean }>({});
  useLayoutEffect(() => {
    let previousText: string | undefined;
    const pollOnce = async (signal: AbortSignal) => {
      const text = await fetchApi(path, query, signal);
      if (text !== previousText) setState({ data: JSON.parse(text) });
      previousText = text;
    };
    return startPolling(pollOnce, () => {
      previousText = undefined;
      setState((state) => ({ ...state, isOffline: true }));
    });
  }, [createUrl(path, query)]);
  return state;
}

/** Returns the complete trace of the session `id`. Each poll fetches only the new entries. */
export function useTrace(id: string): TraceChunk | undefined {
  const [trace, setTrace] = useState<TraceChunk>();
  useLayoutEffect(() => {
    let accumulatedTrace: TraceChunk | undefined;
    return startPolling(async (signal) => {
      const { entries = [], corruptCount = 0, nextOffset = 0 } = accumulatedTrace ?? {};
      const chunk: TraceChunk = JSON.parse(await fetchApi('trace', { id, from: nextOffset }, signal));
      if (chunk.nextOffset === accumulatedTrace?.nextOffset) return;
      accumulatedTrace = {
        ...chunk,
        entries: entries.concat(chunk.entries),
        corruptCount: corruptCount + chunk.corruptCount,
      };
      setTrace(accumulatedTrace);
    });
  }, [id]);
  return trace;
}
