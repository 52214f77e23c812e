import type { JSX } from "preact";
import { readText, sandboxPath } from "../api";
import { Await, useLoad } from "../work";

export function Logs({ id }: { id: string }): JSX.Element {
  const logs = useLoad((signal) => readText(sandboxPath(id, "/logs"), { signal }), [id]);
  return (
    <>
      <div class="bar">
        <button onClick={logs.reload}>Refresh</button>
      </div>
      <Await of={logs}>{(text) => (text ? <pre>{text}</pre> : <p class="quiet">Its console has had no output.</p>)}</Await>
    </>
  );
}
