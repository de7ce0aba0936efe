import type { VNode } from "preact";
import { ActionButton } from "../actions/dialog";
import { detach } from "../actions/release";
import { url, volumeURL } from "../api/client";
import { usePoll, useSecondsSince } from "../api/poll";
import type { History, Hold, Report, VolumeClaims } from "../api/types";
import { Badge, verdicts } from "../parts/badge";
import { Findings } from "../parts/findings";
import { Forecasts } from "../parts/forecasts";
import { HoldList, nodeName } from "../parts/holds";
import { JobLink, NodeLink, NomadLink } from "../parts/links";
import { Empty, Load, Notice, useFew } from "../parts/load";
import { Stories } from "../parts/stories";
import { nomadPage, type Route } from "../route";
import { duration, qualified, sentence, shortID, when } from "../text";
import { findingsRoute } from "./overview";

// Each costs a request, and a volume for many readers can be on every node.
const mostForecasts = 3;

export function VolumeView({ query }: Route): VNode {
  const id = query.get("id") ?? "";
  const namespace = query.get("namespace") ?? "default";
  const claims = usePoll<VolumeClaims>(volumeURL(id, "claims", { namespace }));
  const report = usePoll<Report>(findingsRoute);
  const history = usePoll<History>(url("/v1/csi/history", { volume: id }));
  const users = new Map(
    claims.reply?.Claims.filter((hold) => hold.Verdict === "in-use").map((hold) => [hold.NodeID, nodeName(hold)]),
  );
  return (
    <>
      <h1>Volume {qualified(namespace, id)}</h1>
      <Load from={claims}>{(reply) => <Claims claims={reply} at={claims.at ?? 0} />}</Load>
      {claims.reply && (
        <>
          <h2>Jobs that wait, and other findings</h2>
          <Load from={report}>
            {({ Findings: all }) => {
              const its = all.filter((f) =>
                f.VolumeID ? f.VolumeID === id && f.Namespace === namespace : f.Waiting && f.PluginID === claims.reply?.PluginID,
              );
              return its.length > 0 ? <Findings findings={its} /> : <Empty>No job waits for it.</Empty>;
            }}
          </Load>
        </>
      )}
      {[...users].slice(0, mostForecasts).map(([node, name]) => (
        <section key={node}>
          <h2>If {name} fails</h2>
          <Forecasts node={node} only={{ namespace, id }} />
        </section>
      ))}
      <h2>Its past</h2>
      <Load from={history}>
        {(reply) => (
          <Stories
            history={{ ...reply, Stories: reply.Stories.filter((s) => s.Steps.some((step) => step.Namespace === namespace)) }}
            step={3}
          />
        )}
      </Load>
    </>
  );
}

function Claims({ claims, at }: { claims: VolumeClaims; at: number }): VNode {
  const [holds, more] = useFew([...claims.Claims, ...claims.Owed], 20);
  return (
    <>
      <dl class="card">
        <dt>Plugin</dt>
        <dd>{claims.PluginID}</dd>
        <dt>Disk</dt>
        <dd>{claims.ExternalID}</dd>
        <dt>Storage</dt>
        <dd>
          {claims.Storage
            ? `Attached to ${claims.Storage.Hosts.join(", ") || "no host"}, as listed ${when(claims.Storage.ListedAt)}.`
            : "Not known: the plugin has not listed this disk, or your token may not read nodes."}
        </dd>
      </dl>
      <h2>Claims</h2>
      {claims.Blind && <Notice tone="warn">{sentence(claims.Blind)}</Notice>}
      {holds.length === 0 && <Empty>Nothing holds this volume.</Empty>}
      {holds.map((hold) => (
        <Claim key={`${hold.AllocID} ${hold.NodeID}`} hold={hold} at={at} />
      ))}
      {more}
      <HoldList title="These must go first" holds={claims.Blockers} />
      <HoldList title="Other volumes on the same disk" holds={claims.Sharing} />
    </>
  );
}

function Claim({ hold, at }: { hold: Hold; at: number }): VNode {
  const secondsLeft = Math.max(0, (hold.SecondsLeft ?? 0) - useSecondsSince(at));
  const unanswered = hold.Reason === "no-answer";
  const healthy = hold.Verdict === "in-use" && !unanswered;
  return (
    <article class="card">
      <h3 class="row">
        <Badge label={unanswered ? ["bad", "No answer"] : verdicts[hold.Verdict]} />
        <span>
          {hold.AllocID ? `Claimed to ${hold.Mode} on ` : "A detach is owed from "}
          {hold.NodeID ? <NodeLink id={hold.NodeID} name={hold.NodeName} /> : nodeName(hold)}
          {hold.NodeStatus && ` (${hold.NodeStatus})`}
        </span>
        {hold.SecondsLeft && <span role="timer">{duration(secondsLeft)} left</span>}
      </h3>
      <dl>
        {hold.AllocID && (
          <>
            <dt>Allocation</dt>
            <dd>
              <NomadLink to={nomadPage.allocation(hold.AllocID)}>{shortID(hold.AllocID)}</NomadLink> ({hold.AllocStatus})
              {hold.JobID && " of job "}
              {hold.JobID && <JobLink namespace={hold.Namespace} id={hold.JobID} />}
            </dd>
          </>
        )}
        <dt>Why</dt>
        <dd>{sentence(hold.Why)}</dd>
        {hold.Cure && (
          <>
            <dt>{healthy ? "To free it" : "Fix"}</dt>
            <dd>
              {hold.Cure}
              {hold.Command && <code>{hold.Command}</code>}
            </dd>
          </>
        )}
      </dl>
      {!healthy && (
        <div class="buttons">
          {hold.Verdict !== "in-use" && <ActionButton action={detach(hold, false)}>Detach…</ActionButton>}
          {(hold.Forceable || unanswered) && hold.NodeID && <ActionButton action={detach(hold, true)}>Force…</ActionButton>}
        </div>
      )}
    </article>
  );
}
