import type { JSX } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import { type Version, ask } from "./api";
import { type Member, ancestry, family } from "./family";
import { type Fleet, useFleet } from "./fleet";
import { duration, size } from "./format";
import { SandboxPanel } from "./SandboxPanel";
import { signOut } from "./sign-in";
import { SnapshotPanel } from "./SnapshotPanel";
import { Tree } from "./Tree";
import { Problem, useLoad } from "./work";

export function App({ tenant }: { tenant: string | null }): JSX.Element {
  const { fleet, isConnected } = useFleet();
  const members = useMemo(() => (fleet ? family(fleet) : new Map<string, Member>()), [fleet]);
  const [chosen, select] = useState<string>();
  // What was chosen may not be listed yet, or may have gone. The last member, or one above it, stands in.
  const last = useRef<string[]>([]);
  const selected = [chosen, ...last.current].map((key) => members.get(key ?? "")).find(Boolean) ?? [...members.values()][0];
  last.current = selected ? ancestry(selected).map((member) => member.key) : [];

  return (
    <div class="app">
      <header>
        <h1>
          <img src="icon.svg" alt="" /> Offshoot
        </h1>
        {fleet && <Totals fleet={fleet} />}
        <span class="quiet">{tenant ?? "administrator"}</span>
        <button onClick={() => signOut()}>Sign out</button>
      </header>
      <Problem text={isConnected ? undefined : "The daemon does not answer. This page will go on when it is back"} />
      {fleet && members.size === 0 && <Welcome isTenant={tenant !== null} />}
      {fleet && selected && (
        <main class="split">
          <Tree members={members} selected={selected} select={select} />
          {selected.kind === "sandbox" ? (
            <SandboxPanel key={selected.key} sandbox={selected.info} fleet={fleet} />
          ) : (
            <SnapshotPanel key={selected.key} snapshot={selected.info} select={select} />
          )}
        </main>
      )}
    </div>
  );
}

function Totals({ fleet: { sandboxes, means } }: { fleet: Fleet }): JSX.Element {
  const having = (status: string): string => sandboxes.filter((it) => it.status === status).length.toLocaleString();
  const version = useLoad((signal) => ask<Version>("GET", "/version", { signal }), []);
  const totals = {
    Running: having("running"),
    Suspended: having("suspended"),
    Memory: size(sandboxes.reduce((sum, it) => sum + (it.usage?.memory_bytes ?? 0), 0)),
    "Mean spawn": means.spawn === undefined ? "–" : duration(means.spawn),
    "Mean pause": means.pause === undefined ? "–" : duration(means.pause),
    ...(version.value?.accel === "emulated" && { Host: "Emulated" }),
  };
  return (
    <dl class="totals">
      {Object.entries(totals).map(([name, value]) => (
        <div>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

function Welcome({ isTenant }: { isTenant: boolean }): JSX.Element {
  return (
    <main class="welcome">
      <h2>Start with a snapshot</h2>
      <p>A snapshot is a warm Linux machine that sandboxes are forked from. It will show here as soon as it is ready.</p>
      {isTenant ? (
        <>
          <p>Ask the administrator to share one with you, or unpack one that you have built elsewhere.</p>
          <pre>offshoot unpack python.pack</pre>
        </>
      ) : (
        <>
          <p>Build one with Python and NumPy, or from a folder that has a Dockerfile.</p>
          <pre>{"offshoot build python-numpy --tag python\noffshoot build . --tag app"}</pre>
        </>
      )}
    </main>
  );
}
