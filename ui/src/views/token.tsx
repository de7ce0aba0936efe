import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { setToken, token } from "../api/client";
import { Notice } from "../parts/load";
import { href } from "../route";

export function TokenView(): VNode {
  const [secret, setSecret] = useState("");
  // A browser refuses to send other characters in a header.
  const valid = /^[!-~]*$/.test(secret.trim());
  const use = (value: string) => {
    setToken(value);
    location.hash = href("");
  };
  const submit = (event: Event) => {
    event.preventDefault();
    if (valid) use(secret.trim());
  };
  return (
    <>
      <h1>Token</h1>
      <form class="card" onSubmit={submit}>
        <p>
          With ACLs, the page shows and does only what your own token may. It keeps the token in this tab, until you close it. If
          you are signed in to Nomad's UI at this address, it uses that token.
        </p>
        <label>
          Secret ID
          <input type="password" value={secret} onInput={(e) => setSecret(e.currentTarget.value)} autocomplete="off" required />
        </label>
        {!valid && <Notice tone="bad">That has a character which no token has. Copy the secret ID again.</Notice>}
        <div class="buttons">
          {token() && (
            <button type="button" onClick={() => use("")}>
              Forget the token
            </button>
          )}
          <button type="submit">Use this token</button>
        </div>
      </form>
    </>
  );
}
