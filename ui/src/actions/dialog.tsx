import { type ComponentChildren, createContext, type VNode } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { asFailure } from "../api/client";
import { refresh, useSecondsSince } from "../api/poll";
import { Empty, Notice } from "../parts/load";
import { sentence } from "../text";

/** Action is something that writes. Its dry run is the only way to get the real one. */
export interface Action {
  title: string;
  command: string;
  dryRun: () => Promise<Proposal>;
  /** machine is the name to type, where the action is the operator's word that it is off. */
  machine?: string;
  progress?: ComponentChildren;
}

/** Proposal has no run if there is nothing to do, or the watcher refuses. */
export interface Proposal {
  body: ComponentChildren;
  run?: () => Promise<Result>;
}

export interface Result {
  done: boolean;
  message: string;
  body?: ComponentChildren;
}

type Stage =
  | { name: "planning" }
  | { name: "proposed"; proposal: Proposal }
  | { name: "running"; since: number }
  | { name: "ended"; result: Result };

/** Begin opens the dialog, which outlives the button: that often goes with the fault. */
export const Begin = createContext<(action: Action) => void>(() => {});

export function ActionButton({ action, children }: { action: Action; children: string }): VNode {
  const begin = useContext(Begin);
  return (
    <button type="button" onClick={() => begin(action)}>
      {children}
    </button>
  );
}

function failed(thrown: unknown, ifUnanswered: string): Stage {
  const { status, message } = asFailure(thrown);
  return { name: "ended", result: { done: false, message: sentence(message) + (status === 0 ? ifUnanswered : "") } };
}

export function Dialog({ action, onClose }: { action: Action; onClose: () => void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const [stage, setStage] = useState<Stage>({ name: "planning" });
  const [typed, setTyped] = useState("");
  useEffect(() => {
    dialog.current?.showModal();
    action.dryRun().then(
      (proposal) => setStage({ name: "proposed", proposal }),
      (thrown) => setStage(failed(thrown, " Nothing has been changed.")),
    );
  }, [action]);

  const run = stage.name === "proposed" ? stage.proposal.run : undefined;
  const confirmed = action.machine === undefined || typed.trim() === action.machine;
  const submit = async (event: Event) => {
    event.preventDefault();
    if (!run || !confirmed) return;
    setStage({ name: "running", since: Date.now() });
    setStage(
      await run().then(
        (result): Stage => ({ name: "ended", result }),
        (thrown) => failed(thrown, " If it has the request, the work goes on."),
      ),
    );
    refresh();
  };
  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby="dialog-title">
      <form onSubmit={submit}>
        <h2 id="dialog-title">{action.title}</h2>
        <div aria-live="polite">
          <StageBody stage={stage} action={action} />
        </div>
        {run && action.machine !== undefined && (
          <label class="word">
            <span>
              If the machine is only cut off, this can give two writers. To confirm that it is off, type{" "}
              <strong>{action.machine}</strong>
            </span>
            <input
              value={typed}
              onInput={(e) => setTyped(e.currentTarget.value)}
              autocomplete="off"
              autocapitalize="off"
              spellcheck={false}
            />
          </label>
        )}
        <p class="quiet">
          The same in a terminal: <code>{action.command}</code>
        </p>
        <div class="buttons">
          {/* The second half of a double click on "Go ahead" can land here. */}
          <button type="button" onClick={(e) => e.detail > 1 || dialog.current?.close()}>
            {run ? "Cancel" : "Close"}
          </button>
          {run && (
            <button type="submit" disabled={!confirmed}>
              Go ahead
            </button>
          )}
        </div>
      </form>
    </dialog>
  );
}

function StageBody({ stage, action }: { stage: Stage; action: Action }): VNode {
  switch (stage.name) {
    case "planning":
      return <Empty>Making a dry run…</Empty>;
    case "proposed":
      return (
        <>
          <p class="quiet">This is a dry run. Nothing has been changed.</p>
          {stage.proposal.body}
        </>
      );
    case "running":
      return <Running since={stage.since}>{action.progress}</Running>;
    case "ended":
      return (
        <>
          <Notice tone={stage.result.done ? "good" : "bad"}>{stage.result.message}</Notice>
          {stage.result.body}
        </>
      );
  }
}

function Running({ since, children }: { since: number; children: ComponentChildren }): VNode {
  return (
    <>
      <p aria-live="off">
        <progress aria-label="Working" /> Working, for {useSecondsSince(since)} s. It goes on if you close this.
      </p>
      {children}
    </>
  );
}
