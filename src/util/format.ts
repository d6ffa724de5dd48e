export const dayMs = 86_400_000;

/** Formats a duration, such as 120 ms, 4.5 s, 3 min 20 s or 2 h 5 min. */
export function formatMs(ms: number): string {
  const absoluteMs = Math.round(Math.abs(ms));
  const sign = ms < 0 && absoluteMs > 0 ? '−' : '';
  if (absoluteMs < 1000) return `${sign}${absoluteMs} ms`;
  if (absoluteMs < 59_950) return `${sign}${(absoluteMs / 1000).toFixed(1)} s`;
  const seconds = Math.round(absoluteMs / 1000);
  if (seconds < 3600) return `${sign}${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  const minutes = Math.round(seconds / 60);
  return `${sign}${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function formatBytes(bytes: number): string {
  if (bytes < 2 ** 10) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${Math.round(bytes / 2 ** 10)} KiB` : `${+(bytes / 2 ** 20).toFixed(1)} MiB`;
}

export function formatPercent(fraction: number): string {
  return `${Math.round(fraction * 100)}%`;
}

export function formatCount(count: number, singular: string, plural = `${singular}s`): string {
  return `${count} ${count === 1 ? singular : plural}`;
}

/** Formats the local date and time, such as 2027-01-31 14:05. */
export function formatTime(timestampMs: number): string {
  return new Date(timestampMs - new Date(timestampMs).getTimezoneOffset() * 60_000)
    .toISOString()
    .slice(0, 16)
    .replace('T', ' ');
}

/** Formats the local date, such as 2027-01-31. */
export function formatDate(timestampMs: number): string {
  return formatTime(timestampMs).slice(0, 10);
}
