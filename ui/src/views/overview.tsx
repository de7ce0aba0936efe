import type { VNode } from "preact";
import { ActionButton } from "../actions/dialog";
import { fix } from "../actions/region";
import { usePoll } from "../api/poll";
import type { Overview, Report } from "../api/types";
import { Badge, outcomes } from "../parts/badge";
import { Findings } from "../parts/findings";
import { Empty, Load, Notice } from "../parts/load";
import { href } from "../route";
import { count, sentence } from "../text";
import { Picture } from "./cluster";

export const findingsRoute = "/v1/csi/findings?sparing=true";

export function OverviewView(): VNode {
  const report = usePoll<Report>(findingsRoute);
  const overview = usePoll<Overview>("/v1/csi/overview");
  return (
    <>
      <h1>Overview</h1>
      <Load from={report}>{(reply) => <Faults report={reply} />}</Load>
      {!report.failure || report.reply ? (
        <>
          <h2>If a machine fails</h2>
          <Load from={overview}>{(reply) => <Totals overview={reply} />}</Load>
          {report.reply && <Advice report={report.reply} />}
        </>
      ) : null}
    </>
  );
}

function Faults({ report }: { report: Report }): VNode {
  const faults = report.Findings.filter((finding) => finding.Severity !== "advice");
  if (faults.length === 0) {
    return (
      <Notice tone="good">
        <strong>All is well.</strong> The doctor finds no fault.
      </Notice>
    );
  }
  return (
    <>
      <Notice tone={faults[0]?.Severity === "critical" ? "bad" : "warn"}>
        <div class="row spread">
          <strong>
            {count(faults.length, "fault")} {faults.length === 1 ? "needs" : "need"} you.
          </strong>
          <ActionButton action={fix}>Fix what is safe…</ActionButton>
        </div>
      </Notice>
      <Findings findings={faults} />
    </>
  );
}

function Totals({ overview }: { overview: Overview }): VNode {
  if (overview.Volumes.length === 0) return <Empty>There is no CSI volume that you can see.</Empty>;
  const assessed = overview.Volumes.some((volume) => volume.Protection);
  return (
    <>
      {overview.Blind && <Notice tone="warn">{sentence(overview.Blind)}</Notice>}
      {assessed ? (
        <div class="totals">
          {Object.entries(outcomes).map(([outcome, [tone, words]]) => {
            const volumes = overview.Volumes.filter((volume) => volume.Protection === outcome).length;
            return (
              <a key={outcome} class="card" href={href("volumes", { protection: outcome })}>
                <strong>{count(volumes, "volume")}</strong>
                <Badge label={[volumes > 0 ? tone : "plain", words]} />
              </a>
            );
          })}
        </div>
      ) : (
        <Empty>No volume is in use, or your token may not read nodes and plugins.</Empty>
      )}
      {overview.Nodes.length > 0 && <Picture overview={overview} nodes={overview.Nodes} step={6} />}
    </>
  );
}

function Advice({ report }: { report: Report }): VNode | null {
  const advice = report.Findings.filter((finding) => finding.Severity === "advice");
  if (advice.length === 0) return null;
  return (
    <details>
      <summary>{count(advice.length, "piece")} of advice</summary>
      <Findings findings={advice} />
    </details>
  );
}
