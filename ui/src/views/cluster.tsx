import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { usePoll } from "../api/poll";
import type { NodeSummary, Overview, VolumeSummary } from "../api/types";
import { Badge, concern, fences, guards, nodeLabel, outcomes, outlookOf, shapes, verdicts } from "../parts/badge";
import { Empty, Load, useFew } from "../parts/load";
import { href, type Route, setFilter } from "../route";
import { byName, qualified } from "../text";

const mostChips = 8;

export function ClusterView({ query }: Route): VNode {
  const overview = usePoll<Overview>("/v1/csi/overview");
  const search = query.get("search") ?? "";
  return (
    <>
      <h1>Cluster</h1>
      <p class="quiet">Choose a node to see what its failure would do.</p>
      <div class="filters">
        <label>
          Search
          <input
            type="search"
            value={search}
            onInput={(e) => setFilter("search", e.currentTarget.value)}
            placeholder="Node name"
          />
        </label>
      </div>
      <Load from={overview}>
        {(reply) => {
          const nodes = reply.Nodes.filter((node) => node.Name.toLowerCase().includes(search.trim().toLowerCase()));
          if (reply.Nodes.length === 0) return <Empty>There is no node, or your token may not read nodes.</Empty>;
          return nodes.length > 0 ? <Picture overview={reply} nodes={nodes} step={60} /> : <Empty>No node matches.</Empty>;
        }}
      </Load>
    </>
  );
}

/** Picture has the nodes that are not ready first, and then those with the most to lose. */
export function Picture({ overview, nodes, step }: { overview: Overview; nodes: NodeSummary[]; step: number }): VNode {
  const volumesOn = useMemo(() => {
    const pairs = overview.Volumes.flatMap((volume) => (volume.NodeIDs ?? []).map((node) => ({ node, volume })));
    return Map.groupBy(pairs, (pair) => pair.node);
  }, [overview]);
  const rank = (node: NodeSummary) =>
    node.Status === "ready" && !node.Unanswered
      ? Math.min(10, ...(volumesOn.get(node.ID) ?? []).map((pair) => concern(pair.volume)))
      : -1;
  const [shown, more] = useFew(
    nodes.toSorted((a, b) => rank(a) - rank(b) || byName(a.Name, b.Name)),
    step,
  );
  const servers = new Set([...overview.Servers, ...(overview.Leader ? [overview.Leader] : [])]);
  return (
    <div class="picture">
      <ul class="servers" aria-label="Servers">
        {[...servers].map((name) => (
          <li key={name}>
            <strong>{name}</strong> {name === overview.Leader ? "★ Leader" : "Server"}
          </li>
        ))}
      </ul>
      <ul class="nodes" aria-label="Nodes">
        {shown.map((node) => (
          <li key={node.ID} class={`card node ${nodeLabel(node)[0]}`}>
            <h3 class="row spread">
              <a href={href("node", { id: node.ID })}>{node.Name}</a>
              <Badge label={nodeLabel(node)} />
            </h3>
            <Traits node={node} leader={overview.Leader} />
            <Chips volumes={(volumesOn.get(node.ID) ?? []).map((pair) => pair.volume)} node={node.ID} />
          </li>
        ))}
      </ul>
      {more}
    </div>
  );
}

export function Traits({ node, leader }: { node: NodeSummary; leader?: string }): VNode {
  return (
    <p class="row">
      {node.OutOfService && <Badge label={["warn", "Out of service"]} />}
      <Badge label={guards[node.Guard]} />
      <Badge label={fences[node.Fence]} />
      {node.Name === leader && <span class="badge role">★ Leader</span>}
      {node.Controllers?.map((plugin) => (
        <span key={plugin} class="badge role">
          ◆ Controller of {plugin}
        </span>
      ))}
    </p>
  );
}

export function Chips({ volumes, node }: { volumes: VolumeSummary[]; node: string }): VNode {
  if (volumes.length === 0) return <p class="chips quiet">No volumes</p>;
  const worstFirst = volumes.toSorted((a, b) => concern(a) - concern(b) || byName(a.ID, b.ID));
  return (
    <p class="chips row">
      {worstFirst.slice(0, mostChips).map((volume, i) => {
        const outlook = outlookOf(volume);
        const [tone, words] = outlook ? outcomes[outlook] : verdicts[volume.Verdict ?? "unused"];
        const name = qualified(volume.Namespace, volume.ID);
        return (
          <a
            key={i}
            class={`chip ${tone}`}
            href={href("volume", { namespace: volume.Namespace, id: volume.ID })}
            title={words}
            aria-label={`${name}: ${words}`}
          >
            {shapes[tone]} {name}
          </a>
        );
      })}
      {volumes.length > mostChips && <a href={href("volumes", { node })}>and {volumes.length - mostChips} more</a>}
    </p>
  );
}
