import type { VNode } from "preact";
import { call, url, volumePath } from "../api/client";
import { usePoll } from "../api/poll";
import type { Hold, NodeSummary, OutOfService, Overview, Release } from "../api/types";
import { HoldList, nodeName } from "../parts/holds";
import { Notice } from "../parts/load";
import { commandLine, count, qualified, sentence } from "../text";
import type { Action, Result } from "./dialog";

export function detach(hold: Hold, force: boolean): Action {
  const query = { namespace: hold.Namespace, node: hold.NodeID, force: String(force) };
  const target = url(volumePath(hold.VolumeID, "detach"), query);
  const flags = ["volume", "detach", ...(force ? ["-force"] : []), "-namespace", hold.Namespace];
  return {
    title: `${force ? "Force the detach of" : "Detach"} ${qualified(hold.Namespace, hold.VolumeID)} from ${nodeName(hold)}`,
    command: commandLine(flags, ...[hold.VolumeID, hold.NodeID].filter(Boolean)),
    machine: force ? nodeName(hold) : undefined,
    progress: <Remaining node={hold.NodeID} />,
    async dryRun() {
      const plan = await call<Release>("DELETE", `${target}&dry_run=true`);
      if (plan.Status === "done" || plan.Status === "held") {
        return { body: <Notice tone={plan.Status === "done" ? "good" : "bad"}>{plan.Message}</Notice> };
      }
      // With this, the watcher writes nothing if more would go than was shown.
      const accept = `&accept=${(plan.Consent ?? []).join(",")}`;
      return { body: <WouldGo plan={plan} />, run: async () => resultOf(await call<Release>("DELETE", target + accept)) };
    },
  };
}

function markPath(node: NodeSummary): string {
  return `/v1/node/${encodeURIComponent(node.ID)}/out-of-service`;
}

export function markOutOfService(node: NodeSummary): Action {
  return {
    title: `Mark ${node.Name} out of service`,
    command: commandLine(["node", "out-of-service"], node.ID),
    machine: node.Name,
    progress: <Remaining node={node.ID} />,
    async dryRun() {
      const { Release: plan } = await call<OutOfService>("PUT", `${markPath(node)}?dry_run=true`);
      return {
        body: plan?.Left?.length ? <WouldGo plan={plan} /> : <p>The node holds no claim. The mark lapses when it returns.</p>,
        async run() {
          const { Release: release } = await call<OutOfService>("PUT", markPath(node));
          return release ? resultOf(release) : { done: true, message: "The node is marked." };
        },
      };
    },
  };
}

export function undoOutOfService(node: NodeSummary): Action {
  return {
    title: `Take the mark from ${node.Name}`,
    command: commandLine(["node", "out-of-service", "-undo"], node.ID),
    async dryRun() {
      const { Marked } = await call<OutOfService>("DELETE", `${markPath(node)}?dry_run=true`);
      if (!Marked) return { body: <p>The node has no mark.</p> };
      return {
        body: <p>Nothing more would be released on the word that the machine is off. What has been released stays so.</p>,
        async run() {
          await call<OutOfService>("DELETE", markPath(node));
          return { done: true, message: "The mark is gone." };
        },
      };
    },
  };
}

function WouldGo({ plan }: { plan: Release }): VNode {
  return (
    <>
      <HoldList title="This would go" holds={plan.Left} />
      <HoldList title="Nomad would release these too" holds={plan.Collateral} />
      {plan.Blind && <Notice tone="warn">There may be more. {sentence(plan.Blind)}</Notice>}
    </>
  );
}

function resultOf(release: Release): Result {
  const notes = [...(release.Done ?? []), ...(release.NotDone ?? [])];
  const body = (
    <>
      {notes.map((note) => (
        <p key={note}>{note}</p>
      ))}
      <HoldList title="Still there" holds={release.Left} />
    </>
  );
  return { done: release.Status === "done", message: release.Message, body };
}

function Remaining({ node }: { node: string }): VNode | undefined {
  const volumes = usePoll<Overview>("/v1/csi/overview").reply?.Volumes.filter((v) => v.NodeIDs?.includes(node));
  return volumes && <p>The node still holds {count(volumes.length, "volume")}.</p>;
}
