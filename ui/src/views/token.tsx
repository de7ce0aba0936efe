import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { asFailure, call, forgetToken, hasOwnToken, setToken, token } from "../api/client";
import { refresh, usePoll } from "../api/poll";
import type { Caller } from "../api/types";
import { Notice } from "../parts/load";
import { href, type Route } from "../route";
import { sentence } from "../text";

const callerRoute = "/v1/csi/caller";

export function TokenView({ query }: Route): VNode {
  const [secret, setSecret] = useState("");
  const [refusal, setRefusal] = useState("");
  const back = query.get("back") ?? "";
  const submit = async (event: Event) => {
    event.preventDefault();
    // A browser refuses to send other characters in a header.
    if (!/^[!-~]+$/.test(secret.trim())) return setRefusal("That has a character which no token has. Copy the secret ID again.");
    try {
      await call<Caller>("GET", callerRoute, AbortSignal.timeout(10000), secret.trim());
    } catch (thrown) {
      const { status, message } = asFailure(thrown);
      return setRefusal(
        status === 403 ? "Nomad does not take that token. It is mistyped, cut short, deleted or expired." : sentence(message),
      );
    }
    setToken(secret.trim());
    location.hash = back.startsWith("#/") ? back : href("");
  };
  const forget = () => {
    forgetToken();
    refresh();
  };
  return (
    <>
      <h1>Token</h1>
      <form class="card" onSubmit={submit}>
        <p>
          With ACLs, the page shows and does only what your own token may. It keeps the token in this tab, until you close it. If
          you are signed in to Nomad's UI at this address, it uses that token.
        </p>
        <InUse onForget={forget} />
        <label>
          Secret ID
          <input type="password" value={secret} onInput={(e) => setSecret(e.currentTarget.value)} autocomplete="off" required />
        </label>
        {refusal && <Notice tone="bad">{refusal}</Notice>}
        <div class="buttons">
          <button type="submit">Use this token</button>
        </div>
      </form>
    </>
  );
}

function InUse({ onForget }: { onForget: () => void }): VNode {
  const { reply, failure } = usePoll<Caller>(callerRoute);
  if (!token()) return <p>No token is in use.</p>;
  return (
    <p class="row spread">
      <span>
        {failure?.status === 403 ? (
          "Nomad no longer takes the token that is in use"
        ) : (
          <>
            In use: <strong>{reply?.TokenName || "a token"}</strong>
          </>
        )}
        {hasOwnToken() ? "." : ", from your sign-in to Nomad's UI."}
      </span>
      {hasOwnToken() && (
        <button type="button" onClick={onForget}>
          Forget the token
        </button>
      )}
    </p>
  );
}
