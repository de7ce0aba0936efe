import { useEffect, useState } from "preact/hooks";
import { asFailure, call, type Failure } from "./client";

const shortestRest = 2000;
// A large cluster's replies cost more, so an open page takes at most a tenth of the watcher's time.
const restFactor = 10;
const longestRest = 15000;

/** Polled keeps the last good reply through a failure, unless the token is refused or the thing is gone. */
export interface Polled<Reply> {
  reply?: Reply;
  failure?: Failure;
  at?: number;
}

const refreshes = new EventTarget();

/** refresh has every part of the page ask again now. */
export function refresh(): void {
  refreshes.dispatchEvent(new Event("refresh"));
}

document.addEventListener("visibilitychange", refresh);

export function usePoll<Reply>(target: string, patience = 30000): Polled<Reply> {
  const [state, setState] = useState<Polled<Reply> & { target: string }>({ target });
  useEffect(() => {
    let round = new AbortController();
    let timer = 0;
    const stop = () => {
      round.abort();
      clearTimeout(timer);
    };
    const ask = async () => {
      stop();
      round = new AbortController();
      const { signal } = round;
      const began = Date.now();
      try {
        const reply = await call<Reply>("GET", target, AbortSignal.any([signal, AbortSignal.timeout(patience)]));
        setState({ target, reply, at: Date.now() });
      } catch (thrown) {
        if (signal.aborted) return;
        const failure = asFailure(thrown);
        const final = failure.status === 403 || failure.status === 404;
        setState((old) => (old.target === target && !final ? { ...old, failure } : { target, failure }));
      }
      if (!signal.aborted && !document.hidden) {
        timer = setTimeout(ask, Math.min(Math.max(shortestRest, restFactor * (Date.now() - began)), longestRest));
      }
    };
    ask();
    refreshes.addEventListener("refresh", ask);
    return () => {
      refreshes.removeEventListener("refresh", ask);
      stop();
    };
  }, [target, patience]);
  return state.target === target ? state : {};
}

/** useSecondsSince counts whole seconds. */
export function useSecondsSince(time: number): number {
  const [now, setNow] = useState(Date.now());
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return Math.max(0, Math.round((now - time) / 1000));
}
