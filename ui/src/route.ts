import { useEffect, useState } from "preact/hooks";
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
