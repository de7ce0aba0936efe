import type { VNode } from "preact";
import type { Fence, Guard, JobState, NodeStatus, NodeSummary, Outcome, Severity, Verdict, VolumeSummary } from "../api/types";

export type Tone = "good" | "warn" | "bad" | "risk" | "plain";
export type Label = readonly [Tone, string];

// Each tone has a shape too, for those who cannot tell the colours apart.
export const shapes: Record<Tone, string> = { good: "✓", warn: "▲", bad: "✕", risk: "◇", plain: "○" };

export function Badge({ label }: { label: Label }): VNode {
  return (
    <span class={`badge ${label[0]}`}>
      <span aria-hidden="true">{shapes[label[0]]}</span> {label[1]}
    </span>
  );
}

export const severities: Record<Severity, Label> = {
  critical: ["bad", "Critical"],
  warning: ["warn", "Warning"],
  advice: ["plain", "Advice"],
};

export const verdicts: Record<Verdict | "unused", Label> = {
  "in-use": ["good", "In use"],
  held: ["bad", "Held"],
  releasable: ["warn", "May go"],
  releasing: ["warn", "Releasing"],
  unused: ["plain", "Unused"],
};

export const states: Record<JobState, Label> = {
  down: ["bad", "Down"],
  unknown: ["plain", "Unknown"],
  moving: ["warn", "Moving"],
  writing: ["good", "Writing"],
};

export type Outlook = Outcome | "slow";

// What might happen has a tone of its own, so that it is not taken for what has.
export const outcomes: Record<Outlook, Label> = {
  "two-writers": ["risk", "Could get two writers"],
  waits: ["risk", "Would wait for a person"],
  slow: ["risk", "Would move slowly"],
  moves: ["good", "Would move by itself"],
};

/** outlookOf is undefined for a volume that is not in use. */
export function outlookOf(volume: VolumeSummary): Outlook | undefined {
  if (volume.Verdict !== "in-use") return undefined;
  return volume.Slow ? "slow" : volume.Protection;
}

export function isStuck(volume: VolumeSummary): boolean {
  return volume.Verdict !== undefined && volume.Verdict !== "in-use";
}

/** concern is 0 for a volume that is stuck, and grows as there is less to worry about. */
export function concern(volume: VolumeSummary): number {
  const outlook = outlookOf(volume);
  if (isStuck(volume)) return 0;
  return outlook ? 1 + Object.keys(outcomes).indexOf(outlook) : 9;
}

export function nodeLabel(node: NodeSummary): Label {
  if (node.Status !== "ready") return statuses[node.Status];
  if (node.Unanswered) return ["bad", "No answer"];
  if (node.Draining) return ["warn", "Draining"];
  return node.Ineligible ? ["warn", "Ineligible"] : statuses.ready;
}

const statuses: Record<NodeStatus, Label> = {
  ready: ["good", "Ready"],
  initializing: ["warn", "Starting"],
  disconnected: ["bad", "Disconnected"],
  down: ["bad", "Down"],
  off: ["bad", "Off"],
  gone: ["bad", "Gone"],
};

export const guards: Record<Guard, Label> = {
  armed: ["good", "Guard armed"],
  unarmed: ["warn", "Guard unarmed"],
  "window-too-long": ["bad", "Guard too slow"],
  missing: ["plain", "No guard"],
};

export const fences: Record<Fence, Label> = {
  "powers-off": ["good", "Fence powers off"],
  asks: ["good", "Fence only asks"],
  unproven: ["warn", "Fence unproven"],
  none: ["plain", "No fence"],
};
