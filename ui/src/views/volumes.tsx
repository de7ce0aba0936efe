import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { usePoll } from "../api/poll";
import type { Overview, VolumeSummary } from "../api/types";
import { Badge, concern, isStuck, type Label, outcomes, outlookOf, verdicts } from "../parts/badge";
import { NodeLink, VolumeLink } from "../parts/links";
import { Empty, Load, useFew } from "../parts/load";
import { type Column, sortBy } from "../parts/sorting";
import { href, type Route, setFilter } from "../route";
import { count, qualified } from "../text";

export function VolumesView({ query }: Route): VNode {
  const overview = usePoll<Overview>("/v1/csi/overview");
  return (
    <>
      <h1>Volumes</h1>
      <div class="filters">
        <label>
          Search
          <input
            type="search"
            value={query.get("search") ?? ""}
            onInput={(e) => setFilter("search", e.currentTarget.value)}
            placeholder="Volume, namespace, job, node or plugin"
          />
        </label>
        <Choice title="State" name="state" query={query} among={verdicts} />
        <Choice title="If its node fails" name="protection" query={query} among={outcomes} />
      </div>
      <Load from={overview}>{(reply) => <Table overview={reply} query={query} />}</Load>
    </>
  );
}

function Choice({
  title,
  name,
  query,
  among,
}: {
  title: string;
  name: string;
  query: URLSearchParams;
  among: Record<string, Label>;
}): VNode {
  return (
    <label>
      {title}
      <select value={query.get(name) ?? ""} onChange={(e) => setFilter(name, e.currentTarget.value)}>
        <option value="">Any</option>
        {Object.entries(among).map(([value, [, words]]) => (
          <option key={value} value={value}>
            {words}
          </option>
        ))}
      </select>
    </label>
  );
}

function Table({ overview, query }: { overview: Overview; query: URLSearchParams }): VNode {
  const names = useMemo(() => new Map(overview.Nodes.map((node) => [node.ID, node.Name])), [overview]);
  const rows = useMemo(
    () =>
      overview.Volumes.map((volume) => {
        const words = [
          `${volume.Namespace}/${volume.ID}`,
          volume.PluginID,
          volume.JobIDs,
          volume.NodeIDs?.map((id) => names.get(id)),
        ];
        return { volume, text: words.flat().join(" ").toLowerCase() };
      }),
    [overview, names],
  );
  const terms = (query.get("search") ?? "").toLowerCase().split(/\s+/);
  const [state, protection, node] = ["state", "protection", "node"].map((name) => query.get(name));
  const found = rows.filter(
    ({ volume, text }) =>
      (!state || state === (volume.Verdict ?? "unused")) &&
      (!protection || protection === outlookOf(volume)) &&
      (!node || volume.NodeIDs?.includes(node)) &&
      terms.every((term) => text.includes(term)),
  );
  const columns: Column<VolumeSummary>[] = [
    { title: "Volume", key: (volume) => qualified(volume.Namespace, volume.ID) },
    { title: "State", key: (volume) => (isStuck(volume) ? 0 : volume.Verdict ? 1 : 2) },
    { title: "If its node fails", key: concern },
    { title: "Node", key: (volume) => names.get(volume.NodeIDs?.[0] ?? "") ?? "" },
    { title: "Job", key: (volume) => volume.JobIDs?.[0] ?? "" },
    { title: "Plugin", key: (volume) => volume.PluginID },
  ];
  const [sorted, head] = sortBy(
    found.map((row) => row.volume),
    columns,
    query,
    "State",
  );
  const [shown, more] = useFew(sorted, 100);
  if (rows.length === 0) return <Empty>There is no CSI volume that you can see.</Empty>;
  return (
    <>
      <p class="quiet" role="status">
        {found.length.toLocaleString("en")} of {count(rows.length, "volume")}
        {node && ` are on ${names.get(node) ?? "that node"}`}.{" "}
        {found.length < rows.length && <a href={href("volumes")}>Show all</a>}
      </p>
      {found.length > 0 && (
        <table class="card">
          {head}
          <tbody>
            {shown.map((volume) => (
              <tr key={`${volume.Namespace} ${volume.ID}`}>
                <th scope="row">
                  <VolumeLink namespace={volume.Namespace} id={volume.ID} />
                </th>
                <td>
                  <Badge label={verdicts[volume.Verdict ?? "unused"]} />
                </td>
                <td>{[outlookOf(volume)].map((its) => its && <Badge key={its} label={outcomes[its]} />)}</td>
                <td data-label="Node">
                  {volume.NodeIDs?.slice(0, 3).map((id) => (
                    <NodeLink key={id} id={id} name={names.get(id)} />
                  ))}
                </td>
                <td data-label="Job">{volume.JobIDs?.join(", ")}</td>
                <td data-label="Plugin">{volume.PluginID}</td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
      {more}
    </>
  );
}
