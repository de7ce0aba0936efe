import type { VNode } from "preact";
import { ActionButton } from "./actions/dialog";
import { setPaused } from "./actions/region";
import type { Polled } from "./api/poll";
import type { Health } from "./api/types";
import { Badge, type Label } from "./parts/badge";
import { Notice } from "./parts/load";
import { when } from "./text";

function labelOf({ reply, failure }: Polled<Health>): Label {
  if (failure) return ["bad", "Watcher lost"];
  if (!reply) return ["plain", "Connecting"];
  if (reply.Stale) return ["bad", "Watcher stale"];
  if (reply.Blind) return ["bad", "Watcher lacks rights"];
  if (reply.Paused) return ["warn", "Watcher paused"];
  return reply.Acting ? ["good", "Watcher acting"] : ["plain", "Watcher standing by"];
}

export function WatcherState({ health }: { health: Polled<Health> }): VNode {
  const { reply, failure } = health;
  return (
    <div class="row watcher">
      <span role="status" title={reply && `nomad-csi ${reply.Version}`}>
        <Badge label={labelOf(health)} />
      </span>
      {reply && !failure && <ActionButton action={setPaused(!reply.Paused)}>{reply.Paused ? "Resume…" : "Pause…"}</ActionButton>}
    </div>
  );
}

export function WatcherTrouble({ health: { reply, failure, at } }: { health: Polled<Health> }): VNode | null {
  if (failure) {
    return (
      <Notice tone="bad">
        <strong>The page has lost the watcher,</strong> and keeps trying. {at && `What it shows is from ${when(at)}.`}
      </Notice>
    );
  }
  return reply?.Stale ? (
    <Notice tone="bad">
      <strong>The watcher cannot read Nomad.</strong> What is shown may be out of date.{" "}
      {reply.LastSync && `Its last good read was at ${when(reply.LastSync)}.`} Its log says why.
    </Notice>
  ) : null;
}
