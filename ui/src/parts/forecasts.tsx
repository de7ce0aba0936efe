import type { VNode } from "preact";
import { url } from "../api/client";
import { usePoll } from "../api/poll";
import type { Forecast, Protection, VolumeProtection } from "../api/types";
import { duration, sentence } from "../text";
import { Badge, outcomes } from "./badge";
import { VolumeLink } from "./links";
import { Empty, Load, useFew } from "./load";

/** Forecasts says what the node's failure would do to its volumes, or to only one. */
export function Forecasts({ node, only }: { node: string; only?: { namespace: string; id: string } }): VNode {
  const protection = usePoll<Protection>(url("/v1/csi/protection", { node }));
  return (
    <Load from={protection}>
      {({ Volumes }) => {
        const wanted = Volumes.filter((v) => !only || (v.Namespace === only.namespace && v.VolumeID === only.id));
        const alike = Map.groupBy(wanted, (v) => JSON.stringify([v.PowerCut, v.Partition, v.AsLeader, v.Change]));
        if (alike.size === 0) return <Empty>Nothing runs here with a volume, so a failure would move nothing.</Empty>;
        return [...alike].map(([key, volumes]) => <Answer key={key} volumes={volumes} named={!only} />);
      }}
    </Load>
  );
}

function Answer({ volumes, named }: { volumes: VolumeProtection[]; named: boolean }): VNode | undefined {
  const [shown, more] = useFew(volumes, 20);
  const [first] = shown;
  return (
    first && (
      <article class="card">
        {named && (
          <h3 class="row">
            {shown.map((v, i) => (
              <VolumeLink key={i} namespace={v.Namespace} id={v.VolumeID} />
            ))}
            {more}
          </h3>
        )}
        <dl>
          {first.Stuck ? (
            <>
              <dt>Now</dt>
              <dd>
                <Badge label={["bad", "Stuck"]} /> {sentence(first.PowerCut.Why)}
              </dd>
            </>
          ) : (
            <Faults of={first} suffix="" />
          )}
          {first.AsLeader &&
            JSON.stringify([first.PowerCut, first.Partition]) !== JSON.stringify(Object.values(first.AsLeader)) && (
              <Faults of={first.AsLeader} suffix=" as leader" />
            )}
          {first.Change && (
            <>
              <dt>Best change</dt>
              <dd>{first.Change}</dd>
            </>
          )}
        </dl>
      </article>
    )
  );
}

function Faults({ of, suffix }: { of: { PowerCut: Forecast; Partition: Forecast }; suffix: string }): VNode {
  return (
    <>
      <dt>Power cut{suffix}</dt>
      <Result forecast={of.PowerCut} />
      <dt>Partition{suffix}</dt>
      <Result forecast={of.Partition} />
    </>
  );
}

// As api.SlowMove has it.
const slowSeconds = 120;

function Result({ forecast }: { forecast: Forecast }): VNode {
  const [moves, seconds] = [forecast.Outcome === "moves", forecast.Seconds ?? 0];
  return (
    <dd>
      <Badge label={outcomes[moves && seconds > slowSeconds ? "slow" : forecast.Outcome]} />{" "}
      {moves && `${forecast.AtMost ? "Within" : "In about"} ${duration(seconds)}. `}
      {sentence(forecast.Why)}
    </dd>
  );
}
