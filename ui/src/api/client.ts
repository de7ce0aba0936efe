const ownToken = "nomad-csi.token";
// Nomad's UI is served from this origin too, and keeps its visitor's token here.
const nomadsToken = "nomadTokenSecret";

export function token(): string {
  return sessionStorage.getItem(ownToken) ?? localStorage.getItem(nomadsToken) ?? "";
}

export function setToken(secret: string): void {
  sessionStorage.setItem(ownToken, secret);
}

export function hasOwnToken(): boolean {
  return sessionStorage.getItem(ownToken) !== null;
}

/** forgetToken goes back to the sign-in to Nomad's UI, if there is one. */
export function forgetToken(): void {
  sessionStorage.removeItem(ownToken);
}

/** Failure is a refusal or, with the status 0, no answer. */
export class Failure extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export function asFailure(thrown: unknown): Failure {
  return thrown instanceof Failure ? thrown : new Failure(0, "The watcher does not answer.");
}

/** url leaves out the parameters that are empty. */
export function url(path: string, query: Record<string, string | undefined> = {}): string {
  const given = new URLSearchParams(Object.entries(query).filter((pair): pair is [string, string] => Boolean(pair[1])));
  return given.size > 0 ? `${path}?${given}` : path;
}

/** call gives the reply to a success, and to a refusal that explains itself. */
export async function call<Reply>(
  method: "GET" | "PUT" | "DELETE",
  target: string,
  signal?: AbortSignal,
  secret = token(),
): Promise<Reply> {
  const headers = { Accept: "application/vnd.nomad-csi+json", "X-Nomad-Token": secret };
  const response = await fetch(target, { method, headers, signal, cache: "no-store" });
  const isJSON = response.headers.get("Content-Type")?.startsWith("application/json");
  if (isJSON && (response.ok || response.status === 409 || response.status === 503)) {
    return response.json();
  }
  throw new Failure(response.status, (await response.text()).trim() || response.statusText);
}

const dryRunPatience = 15000;

/** preview is a call that changes nothing, and so can be given up. */
export function preview<Reply>(method: "PUT" | "DELETE", target: string): Promise<Reply> {
  return call(method, `${target}${target.includes("?") ? "&" : "?"}dry_run=true`, AbortSignal.timeout(dryRunPatience));
}

/** volumeURL has the ID in the query, since a browser takes "." and ".." out of a path. */
export function volumeURL(id: string, action: "claims" | "detach", query: Record<string, string>): string {
  return url(`/v1/volume/csi/-/${action}`, { id, ...query });
}
