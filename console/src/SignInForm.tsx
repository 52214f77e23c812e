import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { requestSignIn } from "./api";
import { Problem, useWork } from "./work";
import { keep } from "./sign-in";

export function SignInForm({ reason }: { reason?: string }): JSX.Element {
  const [key, setKey] = useState("");
  const work = useWork();
  const submit = (event: Event): void => {
    event.preventDefault();
    work.start(async () => {
      if (/[^ -~]/.test(key.trim())) throw new Error("A key has only ASCII characters.");
      keep(await requestSignIn(key.trim()));
    });
  };
  return (
    <main class="sign-in">
      <form onSubmit={submit}>
        <h1>
          <img src="icon.svg" alt="" /> Offshoot
        </h1>
        <Problem text={work.error?.message ?? reason} />
        <p>
          Run <code>offshoot ui</code> for a link that signs you in, or paste a key.
        </p>
        <label>
          Key
          <input type="password" required autocomplete="off" value={key} onInput={(event) => setKey(event.currentTarget.value)} />
        </label>
        <button class="primary">Sign in</button>
      </form>
    </main>
  );
}
