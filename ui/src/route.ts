import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { url } from "./api/client";

export type View = "" | "cluster" | "node" | "volumes" | "volume" | "history" | "plugins" | "token";

export interface Route {
  view: string;
  query: URLSearchParams;
}

/** href keeps IDs in the query, where no character of theirs has a meaning. */
export function href(view: View, query: Record<string, string | undefined> = {}): string {
  return url(`#/${view}`, query);
}

/** tokenHref leads back to the present view once a token is given. */
export function tokenHref(): string {
  const { view, query } = current();
  return href("token", { back: view === "token" ? (query.get("back") ?? "") : location.hash });
}

function current(): Route {
  const [view = "", query] = location.hash.replace(/^#\/?/, "").split("?");
  return { view, query: new URLSearchParams(query) };
}

export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const follow = () => setRoute(current());
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}

/** useScrollMemory starts a new view at its top, and one that Back leads to where it was left. */
export function useScrollMemory(place: string): void {
  useLayoutEffect(() => {
    const left: number = history.state?.scroll ?? 0;
    // The view grows as its replies come.
    const growth = new ResizeObserver(() => {
      scrollTo(0, left);
      if (scrollY >= left - 1) growth.disconnect();
    });
    growth.observe(document.body);
    const giveUp = setTimeout(() => growth.disconnect(), 3000);
    const remember = () => history.replaceState({ scroll: scrollY }, "");
    addEventListener("click", remember, true);
    return () => {
      removeEventListener("click", remember, true);
      clearTimeout(giveUp);
      growth.disconnect();
    };
  }, [place]);
}

history.scrollRestoration = "manual";

/** setFilter changes the URL without adding to the browser's history. */
export function setFilter(name: string, value: string): void {
  const { view, query } = current();
  history.replaceState(null, "", url(`#/${view}`, { ...Object.fromEntries(query), [name]: value }));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export const nomadPage = {
  job: (namespace: string, id: string): string => `/ui/jobs/${encodeURIComponent(id)}@${encodeURIComponent(namespace)}`,
  allocation: (id: string): string => `/ui/allocations/${encodeURIComponent(id)}`,
  node: (id: string): string => `/ui/clients/${encodeURIComponent(id)}`,
};
