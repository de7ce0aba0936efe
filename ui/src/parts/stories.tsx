import type { VNode } from "preact";
import type { History, Story } from "../api/types";
import { duration, sentence, when } from "../text";
import { Badge, type Label } from "./badge";
import { NodeLink } from "./links";
import { Empty, Notice, useFew } from "./load";

/** Stories has the newest first. */
export function Stories({ history, step }: { history: History; step: number }): VNode {
  const [shown, more] = useFew(history.Stories.toReversed(), step);
  return (
    <>
      {history.Gap && <Notice tone="warn">{sentence(history.Gap)}</Notice>}
      {shown.length === 0 && <Empty>{sentence(history.Note ?? "nothing is on record")}</Empty>}
      {shown.map((story) => (
        <Timeline key={`${story.Began} ${story.NodeID}`} story={story} />
      ))}
      {more}
    </>
  );
}

function titleOf(story: Story): string | undefined {
  return story.Outage ? `Outage of ${story.Steps[0]?.Jobs?.join(", ")}` : story.Steps[0]?.Text;
}

function lengthOf(story: Story): Label {
  if (story.Ongoing) return ["bad", `Ongoing, for ${duration(Math.round(story.AgeSeconds ?? 0))}`];
  if (story.OutageSeconds) return ["good", `Writing again after ${duration(story.OutageSeconds)}`];
  return ["plain", "No job was seen to write again"];
}

function Timeline({ story }: { story: Story }): VNode {
  const [steps, more] = useFew(story.Steps, 30);
  const began = Date.parse(story.Began);
  return (
    <article class="card">
      <h3 class="row">
        <span>
          {story.Failover && "Failover of "}
          {story.NodeID ? <NodeLink id={story.NodeID} name={story.NodeName} /> : titleOf(story)}
        </span>
        {story.Outage && <Badge label={lengthOf(story)} />}
        <time dateTime={story.Began}>{when(story.Began)}</time>
      </h3>
      {(story.NodeID || story.Outage) && (
        <ol class="timeline">
          {steps.map((step, i) => (
            <li key={i}>
              <time dateTime={step.At} title={when(step.At)}>
                +{duration((Date.parse(step.At) - began) / 1000)}
              </time>
              <span>{step.Text}</span>
            </li>
          ))}
        </ol>
      )}
      {more}
    </article>
  );
}
