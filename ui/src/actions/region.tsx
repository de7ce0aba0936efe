import type { VNode } from "preact";
import { call, preview, url } from "../api/client";
import type { Pause, PluginRemoval, Report } from "../api/types";
import { Notice } from "../parts/load";
import { References } from "../parts/references";
import { commandLine, count } from "../text";
import type { Action } from "./dialog";

function Sentences({ all }: { all: string[] }): VNode {
  return (
    <ul>
      {all.map((text, i) => (
        <li key={i}>{text}</li>
      ))}
    </ul>
  );
}

export const fix: Action = {
  title: "Fix what is safe to fix",
  command: commandLine(["csi", "doctor", "-fix"]),
  async dryRun() {
    const { WouldFix, NotFixed, Consent = [] } = await preview<Report>("PUT", "/v1/csi/fix");
    if (!WouldFix)
      return { body: <p>{NotFixed?.join(" ") ?? "Nothing can be fixed without force. Each finding says how to fix it."}</p> };
    return {
      body: <Sentences all={WouldFix} />,
      async run() {
        const { Fixed = [], NotFixed: failures = [] } = await call<Report>("PUT", `/v1/csi/fix?accept=${Consent.join(",")}`);
        const made = Fixed.length > 0 ? `Made ${count(Fixed.length, "change")}.` : "Nothing was fixed.";
        return {
          done: Fixed.length > 0 && failures.length === 0,
          message: made,
          body: <Sentences all={[...failures, ...Fixed]} />,
        };
      },
    };
  },
};

export function setPaused(paused: boolean): Action {
  const method = paused ? "PUT" : "DELETE";
  const state = paused ? "paused" : "not paused";
  return {
    title: paused ? "Pause the watchers" : "Resume the watchers",
    command: commandLine(["csi", paused ? "pause" : "resume"]),
    async dryRun() {
      const now = await preview<Pause>(method, "/v1/csi/pause");
      if (now.Paused === paused) return { body: <p>The watchers are {state} already.</p> };
      return {
        body: (
          <p>
            {paused
              ? "No watcher would release a volume or power off a machine until you resume. Timers and guards run on."
              : "The watchers would act again, and at once on whatever has waited."}
          </p>
        ),
        async run() {
          const { Volatile } = await call<Pause>(method, "/v1/csi/pause");
          return {
            done: true,
            message: Volatile ? `Only this watcher is ${state}, until it restarts.` : `The watchers are ${state}.`,
          };
        },
      };
    },
  };
}

export function removePlugin(id: string): Action {
  const target = url("/v1/plugin/csi/-", { id });
  return {
    title: `Remove the plugin ${id}`,
    command: commandLine(["plugin", "deregister"], id),
    async dryRun() {
      const plan = await preview<PluginRemoval>("DELETE", target);
      if (!plan.WouldRemove) {
        const body = (
          <>
            <Notice tone="bad">{plan.Message}</Notice>
            <References references={plan.References ?? []} />
          </>
        );
        return { body };
      }
      return {
        body: <p>{plan.Message}</p>,
        async run() {
          const removal = await call<PluginRemoval>("DELETE", target);
          return { done: removal.Removed, message: removal.Message, body: <References references={removal.References ?? []} /> };
        },
      };
    },
  };
}
