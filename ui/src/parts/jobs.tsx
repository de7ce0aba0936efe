import type { VNode } from "preact";
import type { JobHealth, JobsStatus } from "../api/types";
import { href } from "../route";
import { duration, qualified, sentence } from "../text";
import { Badge, states } from "./badge";
import { JobLink, NodeLink, VolumeLink } from "./links";
import { useFew } from "./load";
import { type Column, sortBy } from "./sorting";

const columns: Column<JobHealth>[] = [
  { title: "Job", key: (job) => qualified(job.Namespace, job.JobID) },
  { title: "State", key: (job) => Object.keys(states).indexOf(job.State) },
  { title: "For", key: (job) => -Date.parse(job.Since ?? "") || 0 },
  { title: "Node", key: (job) => job.Writers?.[0]?.NodeName ?? "" },
  { title: "Volume", key: (job) => job.Volumes?.[0] ?? "" },
];

const mostNamed = 3;

export function Jobs({ status, query }: { status: JobsStatus; query: URLSearchParams }): VNode {
  const [sorted, head] = sortBy(status.Jobs, columns, query, "State");
  const [shown, more] = useFew(sorted, 15);
  const groups = Map.groupBy(status.Jobs, (job) => qualified(job.Namespace, job.JobID));
  return (
    <>
      <table class="card" aria-label="Jobs">
        {head}
        {shown.map((job) => (
          <Row
            key={`${job.Namespace} ${job.JobID} ${job.Group}`}
            job={job}
            at={status.At}
            byGroup={groups.get(qualified(job.Namespace, job.JobID))?.length !== 1}
          />
        ))}
      </table>
      {more}
    </>
  );
}

function Row({ job, at, byGroup }: { job: JobHealth; at: string; byGroup: boolean }): VNode {
  const nodes = new Map(job.Writers?.map((writer) => [writer.NodeID, writer.NodeName]));
  return (
    <tbody>
      <tr>
        <th scope="row">
          {job.Namespace !== "default" && `${job.Namespace}/`}
          <JobLink namespace={job.Namespace} id={job.JobID} />
          {byGroup && <span class="quiet"> {job.Group}</span>}
        </th>
        <td>
          <Badge label={states[job.State]} />
          {job.State !== "writing" && job.Wanted > 1 && ` ${job.Writers?.length ?? 0} of ${job.Wanted} write`}
        </td>
        <td data-label="For">
          {job.Since && duration(Math.max(0, Math.round((Date.parse(at) - Date.parse(job.Since)) / 1000)))}
        </td>
        <td data-label="Node">
          {[...nodes].slice(0, mostNamed).map(([id, name]) => (
            <NodeLink key={id} id={id} name={name} />
          ))}
        </td>
        <td data-label="Volume">
          {job.Volumes?.slice(0, mostNamed).map((id) => (
            <VolumeLink key={id} namespace={job.Namespace} id={id} />
          ))}
        </td>
      </tr>
      {job.Cause && (
        <tr class="cause">
          <td class="whole" colSpan={columns.length}>
            <dl>
              <dt>Why</dt>
              <dd>
                <strong>{sentence(job.Cause)}</strong> {job.Why}{" "}
                {job.SecondsLeft && `It should write again in about ${duration(job.SecondsLeft)}. `}
                {job.NodeID && <a href={href("node", { id: job.NodeID })}>See the node</a>}
              </dd>
              <dt>Fix</dt>
              <dd>
                {job.Cure}
                {job.Command && <code>{job.Command}</code>}
              </dd>
            </dl>
          </td>
        </tr>
      )}
    </tbody>
  );
}
