import type { VNode } from "preact";
import { url } from "../api/client";
import { usePoll } from "../api/poll";
import type { History } from "../api/types";
import { Load } from "../parts/load";
import { Stories } from "../parts/stories";
import { type Route, setFilter } from "../route";

const spans: Record<string, string> = {
  "": "All that is kept",
  "1h": "The last hour",
  "24h": "The last day",
  "168h": "The last week",
};

export function HistoryView({ query }: Route): VNode {
  const [node, volume, since] = ["node", "volume", "since"].map((name) => query.get(name) ?? "");
  const history = usePoll<History>(url("/v1/csi/history", { node, volume, since }));
  return (
    <>
      <h1>History</h1>
      <div class="filters">
        <label>
          Node
          <input type="search" value={node} onInput={(e) => setFilter("node", e.currentTarget.value)} placeholder="Name or ID" />
        </label>
        <label>
          Volume
          <input type="search" value={volume} onInput={(e) => setFilter("volume", e.currentTarget.value)} placeholder="ID" />
        </label>
        <label>
          When
          <select value={since} onChange={(e) => setFilter("since", e.currentTarget.value)}>
            {Object.entries({ ...spans, [since ?? ""]: spans[since ?? ""] ?? `The last ${since}` }).map(([value, words]) => (
              <option key={value} value={value}>
                {words}
              </option>
            ))}
          </select>
        </label>
      </div>
      <Load from={history}>{(reply) => <Stories history={reply} step={20} />}</Load>
    </>
  );
}
