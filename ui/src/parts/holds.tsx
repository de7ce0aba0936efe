import type { VNode } from "preact";
import type { Hold } from "../api/types";
import { qualified, shortID } from "../text";
import { useFew } from "./load";

export function nodeName(hold: Hold): string {
  return hold.NodeName || shortID(hold.NodeID) || (hold.ExternalNodeID ?? "");
}

interface HoldListProps {
  title: string;
  holds?: Hold[] | null;
  /** bare leaves out why each is held, where that is about to be overridden. */
  bare?: boolean;
}

/** HoldList names claims in brief. */
export function HoldList({ title, holds, bare }: HoldListProps): VNode | null {
  const [shown, more] = useFew(holds ?? [], 20);
  if (shown.length === 0) return null;
  return (
    <>
      <h3>{title}</h3>
      <ul>
        {shown.map((hold, i) => (
          <li key={i}>
            <strong>{hold.Hidden ? "A volume that your token cannot read" : qualified(hold.Namespace, hold.VolumeID)}</strong>
            {!hold.Hidden && ` on ${nodeName(hold)}`}
            {bare ? hold.JobID && `, of job ${hold.JobID}` : `: ${hold.Why}`}
          </li>
        ))}
      </ul>
      {more}
    </>
  );
}
