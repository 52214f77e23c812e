import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { Action, HowMany } from "./Action";
import { type SandboxInfo, sandboxPath, send } from "./api";
import type { Fleet } from "./fleet";
import { Tabs } from "./Tabs";
import { Changes } from "./tabs/Changes";
import { Connections } from "./tabs/Connections";
import { Files } from "./tabs/Files";
import { Logs } from "./tabs/Logs";
import { Overview } from "./tabs/Overview";
import { Run } from "./tabs/Run";
import { Terminal } from "./tabs/Terminal";
import { Problem, useWork } from "./work";

export function SandboxPanel({ sandbox, fleet }: { sandbox: SandboxInfo; fleet: Fleet }): JSX.Element {
  const { id, status } = sandbox;
  const work = useWork();
  const post = (verb: string, json?: object): Promise<Response> => send("POST", sandboxPath(id, `/${verb}`), { json });
  // A rollback or a restart gives it another guest, of which the tabs know nothing.
  const [rollbacks, setRollbacks] = useState(0);
  const rollBack = (tag: string): Promise<void> => post("rollback", { tag }).then(() => setRollbacks(rollbacks + 1));
  const isRunning = status === "running";
  return (
    <section class="panel" aria-label={`Sandbox ${id}`}>
      <div class="bar title">
        <h2>{id}</h2>
        <span class={`status ${status}`}>{status}</span>
        <div class="bar">
          <Action name="Fork" title={`Fork ${id}`} style="primary" act={(count) => post("fork", { n: Number(count) })}>
            <p>Each child has its memory and files, and then goes its own way.</p>
            <HowMany />
          </Action>
          <Action name="Branch" title={`Save ${id} as a snapshot`} act={(tag) => post("branch", { tag: tag || undefined })}>
            <label>
              Tag
              <input name="value" placeholder="One is made up if this is empty" />
            </label>
          </Action>
          <button aria-busy={work.isBusy} onClick={() => work.start(() => post(isRunning ? "suspend" : "resume"))}>
            {isRunning ? "Suspend" : "Resume"}
          </button>
          <Action name="Roll back" title={`Take ${id} back to a snapshot`} act={rollBack}>
            <p>It loses all that it has done since.</p>
            <label>
              Snapshot
              <SnapshotChoice fleet={fleet} sandbox={sandbox} />
            </label>
          </Action>
          <Action name="Kill" title={`Kill ${id}?`} style="danger" act={() => send("DELETE", sandboxPath(id))}>
            <p>Its memory and files are lost. Its forks and snapshots stay.</p>
          </Action>
        </div>
      </div>
      <Problem text={work.error?.message ?? sandbox.error} />
      <Tabs
        key={rollbacks + sandbox.restarts}
        tabs={{
          Overview: <Overview sandbox={sandbox} times={fleet.times.get(id)} />,
          Changes: <Changes sandbox={sandbox} fleet={fleet} />,
          Terminal: <Terminal id={id} />,
          Run: <Run id={id} />,
          Files: <Files id={id} />,
          Logs: <Logs id={id} />,
          Connections: <Connections id={id} />,
        }}
      />
    </section>
  );
}

/** Its own newest BRANCH comes first, and then the snapshot that it started from. */
function SnapshotChoice({ fleet, sandbox }: { fleet: Fleet; sandbox: SandboxInfo }): JSX.Element {
  const ready = fleet.snapshots.filter((it) => it.status === "ready").sort((a, b) => b.created_at_unix - a.created_at_unix);
  const own = ready.filter((it) => it.branched_from === sandbox.id);
  const all = new Set([...own, ...ready.filter((it) => it.tag === sandbox.snapshot_tag), ...ready]);
  return (
    <select name="value" required>
      {[...all].map(({ tag }) => (
        <option key={tag}>{tag}</option>
      ))}
    </select>
  );
}
