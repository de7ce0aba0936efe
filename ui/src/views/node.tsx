import type { VNode } from "preact";
import { ActionButton } from "../actions/dialog";
import { markOutOfService, undoOutOfService } from "../actions/release";
import { url } from "../api/client";
import { usePoll } from "../api/poll";
import type { History, NodeSummary, Overview } from "../api/types";
import { Badge, nodeLabel } from "../parts/badge";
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
  const nodes = overview.reply?.Nodes ?? [];
  const named = nodes.filter((one) => one.Name === id || (id.length >= 8 && one.ID.startsWith(id)));
  // A reinstalled machine has several records of one name.
  const node = nodes.find((one) => one.ID === id) ?? named.find((one) => one.Status === "ready") ?? named[0];
  return (
    <>
      <h1>Node {node?.Name ?? shortID(id)}</h1>
      <Load from={overview}>
        {(reply) =>
          node ? (
            <Present node={node} overview={reply} />
          ) : (
            <Empty>Nomad has no such node, or your token may not read nodes.</Empty>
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
            <Badge label={nodeLabel(node)} />
            <NomadLink to={nomadPage.node(node.ID)}>{shortID(node.ID)}</NomadLink>
          </span>
          {node.OutOfService ? (
            <ActionButton action={undoOutOfService(node)}>Undo out of service…</ActionButton>
          ) : (
            <ActionButton action={markOutOfService(node)}>Take out of service…</ActionButton>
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
