import { type ComponentChildren, createContext, type VNode } from "preact";
import { useState } from "preact/hooks";
import type { Polled } from "../api/poll";
import { tokenHref } from "../route";
import { sentence, when } from "../text";
import { shapes, type Tone } from "./badge";

/** Fresh is whether the watcher answers, and can read Nomad. */
export const Fresh = createContext(false);

export function Notice({ tone, children }: { tone: Tone; children: ComponentChildren }): VNode {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      <span aria-hidden="true">{shapes[tone]}</span>
      <div>{children}</div>
    </div>
  );
}

export function Empty({ children }: { children: ComponentChildren }): VNode {
  return <p class="empty">{children}</p>;
}

/** Load shows a reply, or why there is none. */
export function Load<Reply>({ from, children }: { from: Polled<Reply>; children: (reply: Reply) => ComponentChildren }): VNode {
  const { reply, failure, at } = from;
  if (failure?.status === 403) {
    return (
      <Notice tone="warn">
        <strong>Your token may not see this.</strong> {sentence(failure.message)} <a href={tokenHref()}>Give a token</a>.
      </Notice>
    );
  }
  if (reply === undefined) {
    return failure ? <Notice tone="bad">{sentence(failure.message)}</Notice> : <Empty>Loading…</Empty>;
  }
  return (
    <>
      {failure && failure.status !== 0 && at && (
        <Notice tone="warn">
          This is from {when(at)}. {sentence(failure.message)}
        </Notice>
      )}
      {children(reply)}
    </>
  );
}

/** useFew keeps a long list quick. It gives the first items, and a button for more. */
export function useFew<Item>(items: Item[], step: number): [Item[], VNode | false] {
  const [most, setMost] = useState(step);
  const more = items.length > most && (
    <button type="button" class="more" onClick={() => setMost(most + step)}>
      Show more ({(items.length - most).toLocaleString("en")} left)
    </button>
  );
  return [items.slice(0, most), more];
}
