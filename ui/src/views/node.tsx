import type { VNode } from "preact";
import { ActionButton } from "../actions/dialog";
import { markOutOfService, undoOutOfService } from "../actions/release";
import { url } from "../api/client";
import { usePoll } from "../api/poll";
import type { History, NodeSummary, Overview } from "../api/types";
import { Badge, statuses } from "../parts/badge";
import { Forecasts } from "../parts/forecasts";
import { NomadLink } from "../parts/links";
import { Empty, Load } from "../parts/load";
import { Stories } from "../parts/stories";
import { nomadPage, type Route } from "../route";
import { shortID } from "../text";
import { Chips, Traits } from "./cluster";

export function NodeView({ query }: Route): VNode {
  const id = query.get("id") ?? "";
  const overview = usePoll<Overview>("/v1/csi/overview");
  const history = usePoll<History>(url("/v1/csi/history", { node: id }));
  const node = overview.reply?.Nodes.find((one) => one.ID === id);
  return (
    <>
      <h1>Node {node?.Name ?? shortID(id)}</h1>
      <Load from={overview}>
        {(reply) =>
          node ? (
            <Present node={node} overview={reply} />
          ) : (
            <Empty>Nomad no longer has this node, or your token may not read nodes.</Empty>
          )
        }
      </Load>
      <h2>Its past</h2>
      <Load from={history}>{(reply) => <Stories history={reply} step={3} />}</Load>
    </>
  );
}

function Present({ node, overview }: { node: NodeSummary; overview: Overview }): VNode {
  return (
    <>
      <article class="card">
        <div class="row spread">
          <span class="row">
            <Badge label={statuses[node.Status]} />
            <NomadLink to={nomadPage.node(node.ID)}>{shortID(node.ID)}</NomadLink>
          </span>
          {node.OutOfService ? (
            <ActionButton action={undoOutOfService(node)}>Undo out of service…</ActionButton>
          ) : (
            <ActionButton action={markOutOfService(node)}>Mark out of service…</ActionButton>
          )}
        </div>
        <Traits node={node} leader={overview.Leader} />
        <Chips volumes={overview.Volumes.filter((volume) => volume.NodeIDs?.includes(node.ID))} node={node.ID} />
      </article>
      {node.Status === "ready" && (
        <>
          <h2>If it fails</h2>
          <Forecasts node={node.ID} />
        </>
      )}
    </>
  );
}
