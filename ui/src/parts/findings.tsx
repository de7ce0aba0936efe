import type { VNode } from "preact";
import type { Finding } from "../api/types";
import { href } from "../route";
import { Badge, severities } from "./badge";
import { JobLink } from "./links";
import { useFew } from "./load";

export function Findings({ findings }: { findings: Finding[] }): VNode {
  const [shown, more] = useFew(findings, 10);
  return (
    <>
      {shown.map((finding, i) => (
        <FindingCard key={i} finding={finding} />
      ))}
      {more}
    </>
  );
}

function FindingCard({ finding }: { finding: Finding }): VNode {
  const { Namespace: namespace, VolumeID: volume, NodeID: node } = finding;
  return (
    <article class="card">
      <h3>
        <Badge label={severities[finding.Severity]} /> {finding.What}
      </h3>
      <dl>
        {finding.Waiting && (
          <>
            <dt>Waiting</dt>
            <dd class="row">
              {finding.Waiting.map((id) =>
                namespace ? <JobLink key={id} namespace={namespace} id={id} /> : <span key={id}>{id}</span>,
              )}
            </dd>
          </>
        )}
        <dt>Why</dt>
        <dd>{finding.Why}</dd>
        <dt>Fix</dt>
        <dd>
          {finding.Cure}
          {finding.Command && <code>{finding.Command}</code>}
        </dd>
        {((namespace && volume) || node) && (
          <>
            <dt>See</dt>
            <dd class="row">
              {namespace && volume && <a href={href("volume", { namespace, id: volume })}>the volume</a>}
              {node && <a href={href("node", { id: node })}>the node</a>}
            </dd>
          </>
        )}
      </dl>
    </article>
  );
}
