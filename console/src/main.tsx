import { render } from "preact";
import { requestSignIn } from "./api";
import { App } from "./App";
import { sentence } from "./format";
import { current, keep, onChange } from "./sign-in";
import { SignInForm } from "./SignInForm";

function show(reason?: string): void {
  const signIn = current();
  render(signIn ? <App key={signIn.token} tenant={signIn.tenant} /> : <SignInForm reason={reason} />, document.body);
}

async function followLink(): Promise<void> {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  history.replaceState(null, "", location.pathname);
  if (token === null && current()) return show();
  await requestSignIn(token ?? "").then(keep, (error: Error) => show(token === null ? undefined : sentence(error.message)));
}

onChange(show);
addEventListener("hashchange", () => void followLink());
void followLink();
