import type { VNode } from "preact";
import type { PluginReference } from "../api/types";
import { shortID } from "../text";
import { Badge } from "./badge";
import { useFew } from "./load";

function nameOf(reference: PluginReference): string {
  if (reference.Hidden) return "that your token cannot read";
  return reference.Name || (reference.Kind === "job" || reference.Kind === "volume" ? reference.ID : shortID(reference.ID));
}

export function References({ references }: { references: PluginReference[] }): VNode {
  const [shown, more] = useFew(references, 20);
  return (
    <>
      <ul class="bare">
        {shown.map((reference, i) => (
          <li key={i}>
            <Badge label={reference.Live ? ["good", "Live"] : ["warn", "Stale"]} /> The {reference.Kind}{" "}
            <strong>{nameOf(reference)}</strong> {reference.Why}. {!reference.Live && reference.Cure}
          </li>
        ))}
      </ul>
      {more}
    </>
  );
}
