import type { VNode } from "preact";
import { ActionButton } from "../actions/dialog";
import { removePlugin } from "../actions/region";
import { usePoll } from "../api/poll";
import type { Drill, Plugin } from "../api/types";
import { Badge, type Label } from "../parts/badge";
import { NodeLink } from "../parts/links";
import { Empty, Load, useFew } from "../parts/load";
import { References } from "../parts/references";
import { count, duration, sentence, when } from "../text";

export function PluginsView(): VNode {
  const plugins = usePoll<Plugin[]>("/v1/csi/plugins");
  return (
    <>
      <h1>Plugins</h1>
      <Load from={plugins}>
        {(all) =>
          all.length > 0 ? (
            all.map((plugin) => <PluginCard key={plugin.ID} plugin={plugin} />)
          ) : (
            <Empty>The cluster has no CSI plugin.</Empty>
          )
        }
      </Load>
    </>
  );
}

function verdictOf(drill: Drill): Label {
  if (drill.OverlapSeconds > 0) return ["bad", `Two writers for ${duration(drill.OverlapSeconds)}`];
  if (drill.LostWrites > 0) return ["bad", `Lost ${count(drill.LostWrites, "write")}`];
  return drill.Moved ? ["good", `Proven: an outage of ${duration(drill.OutageSeconds)}`] : ["warn", "Did not move"];
}

function PluginCard({ plugin }: { plugin: Plugin }): VNode {
  const [unhealthy, more] = useFew(
    plugin.Instances.filter((instance) => !instance.Healthy),
    10,
  );
  const counts = (role: "Controllers" | "Nodes") => {
    const [counted, reported] = [plugin.Counted, plugin.Reported].map((c) => `${c[`${role}Healthy`]} of ${c[`${role}Expected`]}`);
    return `${counted} healthy${counted === reported ? "" : ` (Nomad shows ${reported})`}`;
  };
  return (
    <article class="card">
      <h3 class="row">
        {plugin.ID}
        <Badge label={plugin.Stale ? ["warn", "Stale"] : ["good", "In use"]} />
        <span class="quiet">{plugin.Provider}</span>
      </h3>
      <dl>
        <dt>Controllers</dt>
        <dd>{counts("Controllers")}</dd>
        <dt>Nodes</dt>
        <dd>{counts("Nodes")}</dd>
        <dt>Last drill</dt>
        <dd>
          {plugin.Drills?.map((drill) => (
            <div key={drill.Fault}>
              <Badge label={verdictOf(drill)} /> {sentence(`${drill.Fault}, on ${when(drill.At)}`)}
            </div>
          )) ?? "Never: a failover is not proven"}
        </dd>
      </dl>
      <ul class="bare">
        {unhealthy.map((instance, i) => (
          <li key={i}>
            <Badge label={["bad", "Unhealthy"]} /> The {instance.Type} plugin on{" "}
            <NodeLink id={instance.NodeID} name={instance.NodeName} />: {instance.Why}
          </li>
        ))}
      </ul>
      {more}
      <details open={plugin.Stale}>
        <summary>What keeps it: {count(plugin.References.length, "reference")}</summary>
        <References references={plugin.References} />
      </details>
      {plugin.Stale && (
        <div class="buttons">
          <ActionButton action={removePlugin(plugin.ID)}>Remove…</ActionButton>
        </div>
      )}
    </article>
  );
}
