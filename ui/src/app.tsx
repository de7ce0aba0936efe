import { type FunctionComponent, render, type VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Action, Begin, Dialog } from "./actions/dialog";
import { usePoll } from "./api/poll";
import type { Health } from "./api/types";
import { NomadLink } from "./parts/links";
import { Empty, Fresh } from "./parts/load";
import { href, type Route, tokenHref, useRoute, useScrollMemory, type View } from "./route";
import { ClusterView } from "./views/cluster";
import { HistoryView } from "./views/history";
import { NodeView } from "./views/node";
import { OverviewView } from "./views/overview";
import { PluginsView } from "./views/plugins";
import { TokenView } from "./views/token";
import { VolumeView } from "./views/volume";
import { VolumesView } from "./views/volumes";
import { WatcherState, WatcherTrouble } from "./watcher";

const pages: { view: View; title: string; Page: FunctionComponent<Route>; under?: View }[] = [
  { view: "", title: "Overview", Page: OverviewView },
  { view: "cluster", title: "Cluster", Page: ClusterView },
  { view: "node", title: "Node", Page: NodeView, under: "cluster" },
  { view: "volumes", title: "Volumes", Page: VolumesView },
  { view: "volume", title: "Volume", Page: VolumeView, under: "volumes" },
  { view: "history", title: "History", Page: HistoryView },
  { view: "plugins", title: "Plugins", Page: PluginsView },
  { view: "token", title: "Token", Page: TokenView },
];

// The watcher answers this by itself, so a short silence means that it is gone.
const healthPatience = 5000;

function App(): VNode {
  const route = useRoute();
  const health = usePoll<Health>("/v1/csi/health", healthPatience);
  const [action, setAction] = useState<Action>();
  const page = pages.find(({ view }) => view === route.view);
  const main = useRef<HTMLElement>(null);
  const id = route.query.get("id");
  const place = `${route.view} ${route.query.get("namespace")} ${id}`;
  useScrollMemory(place);
  useLayoutEffect(() => {
    document.title = `${page?.title ?? "Not found"}${id ? ` ${id}` : ""} · nomad-csi`;
    // Someone at a keyboard goes on from the new view, not from the link to it.
    main.current?.focus({ preventScroll: true });
    setAction(undefined);
  }, [page, id, place]);
  return (
    <Begin.Provider value={setAction}>
      <header>
        <strong class="brand">nomad-csi</strong>
        <nav class="row" aria-label="Views">
          {pages
            .filter(({ under }) => under === undefined)
            .map(({ view, title }) => (
              <a
                key={view}
                href={view === "token" ? tokenHref() : href(view)}
                aria-current={view === (page?.under ?? page?.view) ? "page" : undefined}
              >
                {title}
              </a>
            ))}
          <NomadLink to="/ui/">Nomad</NomadLink>
        </nav>
        <WatcherState health={health} />
      </header>
      <main ref={main} tabIndex={-1}>
        <WatcherTrouble health={health} />
        <div class={health.failure || health.reply?.Stale ? "outdated" : undefined}>
          <Fresh.Provider value={Boolean(health.reply && !health.failure && !health.reply.Stale)}>
            {page ? <page.Page key={place} {...route} /> : <Empty>There is no such view.</Empty>}
          </Fresh.Provider>
        </div>
      </main>
      {action && <Dialog action={action} onClose={() => setAction(undefined)} />}
    </Begin.Provider>
  );
}

const root = document.getElementById("app");
if (root) render(<App />, root);
