import { render } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { formatMs } from '../../util/format.ts';
import type { SessionList, SessionListing } from '../api.ts';
import { EmptyState, ErrorList, SegmentedControl } from './components.tsx';
import { formatProjectName, formatSessionSubtitle } from './labels.ts';
import { OverviewPage } from './overview-page.tsx';
import { createUrl, usePolling } from './polling.ts';
import { SessionPage } from './session-page.tsx';

const themeLabels = { auto: 'Auto', light: 'Light', dark: 'Dark' };

function Sidebar({ list, currentId }: { list: SessionList | undefined; currentId: string }) {
  return (
    <nav class="sidebar" aria-label="Sessions">
      <div class="brand">
        <img src={createUrl('icon.svg')} alt="" width="22" height="22" />
        Speculate
        {list?.isReplay && <span class="badge">Replay</span>}
      </div>
      <div class="links">
        <a class="link" href={`${location.search}#`} aria-current={currentId ? undefined : 'page'}>
          <b>Overview</b>
        </a>
        <h2>Sessions</h2>
        {list?.sessions.map((session) => (
          <SessionLink key={session.id} session={session} isCurrent={session.id === currentId} />
        ))}
        {list?.sessions.length === 0 && <p class="muted">None yet.</p>}
      </div>
      <ThemeSelector />
    </nav>
  );
}

function SessionLink({ session, isCurrent }: { session: SessionListing; isCurrent: boolean }) {
  const { id, workspace, savedMs } = session;
  return (
    <a class="link" href={`#${id}`} aria-current={isCurrent ? 'page' : undefined} title={workspace}>
      <b>{formatProjectName(workspace)}</b>
      <span class={(savedMs ?? 0) >= 1 ? 'saved' : 'muted'}>{savedMs === undefined ? '…' : formatMs(savedMs)}</span>
      <small>{formatSessionSubtitle(session)}</small>
      {session.isLive && <small class="live">Live</small>}
    </a>
  );
}

function ThemeSelector() {
  const [theme, setTheme] = useState((localStorage.getItem('theme') ?? 'auto') as keyof typeof themeLabels);
  useEffect(() => {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem('theme', theme);
  }, [theme]);
  return <SegmentedControl label="Theme" options={themeLabels} value={theme} onChange={setTheme} />;
}

function App() {
  const { data: list, isOffline } = usePolling<SessionList>('sessions');
  const id = useSessionId();
  const session = list?.sessions.find((session) => session.id === id);
  return (
    <div class="app">
      <Sidebar list={list} currentId={id} />
      <main>
        {isOffline && (
          <ErrorList errors={['The explorer has stopped. Run `speculate ui` again, and open the new URL.']} />
        )}
        {list && <ErrorList errors={list.errors} />}
        {list && !id && <OverviewPage isReplay={list.isReplay} />}
        {id && (session || !list) && <SessionPage key={id} id={id} session={session} />}
        {list && id && !session && (
          <EmptyState title="Session not found">
            <p>The trace was cleared, or evicted by newer traces.</p>
          </EmptyState>
        )}
      </main>
    </div>
  );
}

/** The session ID is the URL fragment, so that reloading and the back button work. */
function useSessionId(): string {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => addEventListener('hashchange', () => setHash(location.hash)), []);
  return hash.slice(1);
}

render(<App />, document.body);
