import type { VNode } from "preact";
import { call, preview, volumeURL } from "../api/client";
import { usePoll } from "../api/poll";
import type { Hold, NodeSummary, OutOfService, Overview, Release } from "../api/types";
import { HoldList, nodeName } from "../parts/holds";
import { Notice } from "../parts/load";
import { commandLine, count, qualified, sentence } from "../text";
import type { Action, Result } from "./dialog";

export function detach(hold: Hold, force: boolean): Action {
  const query = { namespace: hold.Namespace, node: hold.NodeID, force: String(force) };
  const target = volumeURL(hold.VolumeID, "detach", query);
  const flags = ["volume", "detach", ...(force ? ["-force"] : []), "-namespace", hold.Namespace];
  return {
    title: `${force ? "Force the detach of" : "Detach"} ${qualified(hold.Namespace, hold.VolumeID)} from ${nodeName(hold)}`,
    command: commandLine(flags, ...[hold.VolumeID, hold.NodeID].filter(Boolean)),
    machine: force ? nodeName(hold) : undefined,
    progress: <Remaining node={hold.NodeID} />,
    async dryRun() {
      const plan = await preview<Release>("DELETE", target);
      if (plan.Status === "done" || plan.Status === "held") {
        return { body: <Notice tone={plan.Status === "done" ? "good" : "bad"}>{plan.Message}</Notice> };
      }
      return {
        body: <WouldGo plan={plan} />,
        run: async () => resultOf(await call<Release>("DELETE", `${target}&${accept(plan)}`)),
      };
    },
  };
}

/** accept has the watcher write nothing if more would go than was shown. */
function accept(plan?: Release): string {
  return `accept=${(plan?.Consent ?? []).join(",")}`;
}

function markPath(node: NodeSummary): string {
  return `/v1/node/${encodeURIComponent(node.ID)}/out-of-service`;
}

export function markOutOfService(node: NodeSummary): Action {
  return {
    title: `Take ${node.Name} out of service`,
    command: commandLine(["node", "out-of-service"], node.ID),
    machine: node.Name,
    progress: <Remaining node={node.ID} />,
    async dryRun() {
      const { Release: plan } = await preview<OutOfService>("PUT", markPath(node));
      return {
        body: plan?.Left?.length ? (
          <WouldGo plan={plan} />
        ) : (
          <p>The node holds no claim. It is back in service when it returns.</p>
        ),
        async run() {
          const { Marked, Release: release } = await call<OutOfService>("PUT", `${markPath(node)}?${accept(plan)}`);
          const result = release ? resultOf(release) : { done: true, message: "" };
          return Marked ? { ...result, message: `${node.Name} is out of service. ${result.message}` } : result;
        },
      };
    },
  };
}

export function undoOutOfService(node: NodeSummary): Action {
  return {
    title: `Put ${node.Name} back in service`,
    command: commandLine(["node", "out-of-service", "-undo"], node.ID),
    async dryRun() {
      const { Marked } = await preview<OutOfService>("DELETE", markPath(node));
      if (!Marked) return { body: <p>The node is not out of service.</p> };
      return {
        body: (
          <p>Nothing more would be released on your confirmation that the machine is off. What has been released stays so.</p>
        ),
        async run() {
          await call<OutOfService>("DELETE", markPath(node));
          return { done: true, message: "The node is back in service." };
        },
      };
    },
  };
}

function WouldGo({ plan }: { plan: Release }): VNode {
  const goes = (hold: Hold) => hold.Verdict === "releasable" || hold.Verdict === "releasing";
  return (
    <>
      <HoldList title="This would go" holds={plan.Left?.filter(goes)} bare />
      <HoldList title="This would have to wait" holds={plan.Left?.filter((hold) => !goes(hold))} />
      <HoldList title="Nomad would release these too, though their writers may not have stopped" holds={plan.Collateral} bare />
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
