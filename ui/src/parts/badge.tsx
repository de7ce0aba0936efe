import type { VNode } from "preact";
import type { Fence, Guard, NodeStatus, Outcome, Severity, Verdict } from "../api/types";

export type Tone = "good" | "warn" | "bad" | "plain";
export type Label = readonly [Tone, string];

// Each tone has a shape too, for those who cannot tell the colours apart.
export const shapes: Record<Tone, string> = { good: "✓", warn: "▲", bad: "✕", plain: "○" };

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

export const outcomes: Record<Outcome, Label> = {
  moves: ["good", "Moves by itself"],
  waits: ["warn", "Waits for a person"],
  "two-writers": ["bad", "May get two writers"],
};

export const statuses: Record<NodeStatus, Label> = {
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
