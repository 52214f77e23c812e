import type { JSX } from "preact";
import { Action, HowMany } from "./Action";
import { type SandboxInfo, ask, send } from "./api";
import { Facts } from "./Facts";
import { keyOf } from "./family";
import type { Snapshot } from "./fleet";
import { date, duration, size } from "./format";
import { Problem } from "./work";

export function SnapshotPanel({ snapshot, select }: { snapshot: Snapshot; select: (key: string) => void }): JSX.Element {
  const { tag, status, memory_mib, pause_us, exclusive_bytes } = snapshot;
  const spawn = async (count: string): Promise<void> => {
    const [first] = await ask<SandboxInfo[]>("POST", "/v1/sandboxes", { json: { snapshot_tag: tag, n: Number(count) } });
    select(keyOf("sandbox", first?.id));
  };
  return (
    <section class="panel" aria-label={`Snapshot ${tag}`}>
      <div class="bar title">
        <h2>{tag}</h2>
        <span class={`status ${status}`}>{status}</span>
        <div class="bar">
          <Action name="Spawn" title={`Start sandboxes from ${tag}`} style="primary" act={spawn}>
            <HowMany />
          </Action>
          <Action name="Delete" title={`Delete ${tag}?`} style="danger" act={() => send("DELETE", `/v1/snapshots/${encodeURIComponent(tag)}`)}>
            <p>It cannot be brought back. Sandboxes that came from it run on.</p>
          </Action>
        </div>
      </div>
      <div class="sheet">
        <Problem text={snapshot.warning} />
        <Facts
          of={{
            Saved: date(snapshot.created_at_unix),
            "Branched from": snapshot.branched_from,
            Pause: pause_us && duration(pause_us / 1000),
            "Guest's RAM": memory_mib && size(memory_mib * 2 ** 20),
            vCPUs: snapshot.vcpus,
            "Space of its own": exclusive_bytes !== undefined && size(exclusive_bytes),
            Shared: snapshot.shared && "With every tenant",
          }}
        />
      </div>
    </section>
  );
}
