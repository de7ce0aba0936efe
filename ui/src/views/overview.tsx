import type { VNode } from "preact";
import { useContext } from "preact/hooks";
import { ActionButton } from "../actions/dialog";
import { fix } from "../actions/region";
import { usePoll } from "../api/poll";
import type { Finding, JobsStatus, Overview, Report } from "../api/types";
import { Badge, isStuck, outcomes, outlookOf } from "../parts/badge";
import { Findings } from "../parts/findings";
import { Jobs } from "../parts/jobs";
import { Empty, Fresh, Load, Notice } from "../parts/load";
import { href, type Route } from "../route";
import { count, sentence } from "../text";
import { Picture } from "./cluster";

export const findingsRoute = "/v1/csi/findings?sparing=true";

// The watcher says within 5 s that Nomad does not answer.
const statusPatience = 10000;

export function OverviewView({ query }: Route): VNode {
  const status = usePoll<JobsStatus>("/v1/csi/status?sparing=true", statusPatience);
  const report = usePoll<Report>(findingsRoute);
  const overview = usePoll<Overview>("/v1/csi/overview");
  const fresh = useContext(Fresh) && !status.failure;
  const faults = report.reply?.Findings.filter((finding) => finding.Severity !== "advice");
  return (
    <>
      <h1>Overview</h1>
      <Load from={status}>
        {(reply) => (
          <>
            <Verdict status={reply} fresh={fresh} faults={faults} overview={overview.reply} fixable={report.reply?.Fixable} />
            {reply.Notes?.map((note) => (
              <Notice key={note} tone="warn">
                {note}
              </Notice>
            ))}
            {reply.Jobs.length > 0 && <Jobs status={reply} query={query} />}
          </>
        )}
      </Load>
      {status.reply && (
        <>
          <Load from={report}>{() => <OtherFaults faults={faults ?? []} />}</Load>
          <h2>If a machine fails</h2>
          <Load from={overview}>{(reply) => <Totals overview={reply} />}</Load>
          {report.reply && <Advice report={report.reply} />}
        </>
      )}
    </>
  );
}

interface VerdictProps {
  status: JobsStatus;
  fresh: boolean;
  /** faults is undefined until the doctor has answered. */
  faults?: Finding[];
  overview?: Overview;
  fixable?: boolean;
}

function Verdict({ status, fresh, faults, overview, fixable }: VerdictProps): VNode {
  const out = status.Jobs.filter((job) => job.State !== "writing");
  const exposed = overview?.Volumes.filter((volume) => (outlookOf(volume) ?? "moves") !== "moves").length;
  const mend = fixable && <ActionButton action={fix}>Fix what is safe…</ActionButton>;
  if (out.length > 0) {
    return (
      <Notice tone={out.every((job) => job.State === "moving") ? "warn" : "bad"}>
        <div class="row spread">
          <strong>
            Not writing: {out.length} of {count(status.Jobs.length, "job")}.
          </strong>
          {mend}
        </div>
      </Notice>
    );
  }
  if (status.Blind || !fresh) {
    return (
      <Notice tone="warn">
        <strong>It is not known whether every job writes.</strong> {status.Blind && sentence(status.Blind)}
      </Notice>
    );
  }
  const well = faults?.length === 0 && !status.Notes;
  return (
    <Notice tone={well ? "good" : "plain"}>
      <div class="row spread">
        <span>
          {well && <strong>All is well. </strong>}
          {status.Jobs.length > 0 ? "Every job writes. " : "No job uses a CSI volume. "}
          {exposed ? <Badge label={["risk", `${count(exposed, "volume")} not protected`]} /> : null}
        </span>
        {mend}
      </div>
    </Notice>
  );
}

/** OtherFaults leaves out those that the table gives as a job's cause. */
function OtherFaults({ faults }: { faults: Finding[] }): VNode | null {
  const others = faults.filter((fault) => !fault.State);
  if (others.length === 0) return null;
  return (
    <>
      <h2>
        {count(others.length, "fault")} {others.length === 1 ? "needs" : "need"} you
      </h2>
      <Findings findings={others} />
    </>
  );
}

function Totals({ overview }: { overview: Overview }): VNode {
  if (overview.Volumes.length === 0) return <Empty>There is no CSI volume that you can see.</Empty>;
  const stuck = overview.Volumes.filter(isStuck).length;
  return (
    <>
      {overview.Blind && <Notice tone="warn">{sentence(overview.Blind)}</Notice>}
      {stuck > 0 || overview.Volumes.some(outlookOf) ? (
        <div class="totals">
          {stuck > 0 && (
            <a class="card" href={href("volumes")}>
              <strong>{count(stuck, "volume")}</strong>
              <Badge label={["bad", "Stuck now"]} />
            </a>
          )}
          {Object.entries(outcomes).map(([outcome, label]) => {
            const volumes = overview.Volumes.filter((volume) => outlookOf(volume) === outcome).length;
            return volumes === 0 ? null : (
              <a key={outcome} class="card" href={href("volumes", { protection: outcome })}>
                <strong>{count(volumes, "volume")}</strong>
                <Badge label={label} />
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

/** Advice has one line for each cause, which opens to its findings. */
function Advice({ report }: { report: Report }): VNode | null {
  const advice = report.Findings.filter((finding) => finding.Severity === "advice");
  if (advice.length === 0) return null;
  return (
    <>
      <h2>Advice</h2>
      {[...Map.groupBy(advice, (finding) => `${finding.Kind} ${finding.Cure}`)].map(([cause, alike]) => (
        <details key={cause}>
          <summary>
            {alike[0]?.What}
            {alike.length > 1 && ` (And ${alike.length - 1} more like it.)`}
          </summary>
          <Findings findings={alike} />
        </details>
      ))}
    </>
  );
}
