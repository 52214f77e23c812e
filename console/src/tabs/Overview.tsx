import type { JSX } from "preact";
import type { SandboxInfo } from "../api";
import { Facts } from "../Facts";
import type { Fleet } from "../fleet";
import { date, duration, size } from "../format";

export function Overview({ sandbox, times }: { sandbox: SandboxInfo; times?: Fleet["means"] }): JSX.Element {
  const { usage, network, expires_at_unix } = sandbox;
  return (
    <Facts
      of={{
        Snapshot: sandbox.snapshot_tag,
        "Forked from": sandbox.parent_id,
        Started: date(sandbox.created_at_unix),
        Spawn: times?.spawn && duration(times.spawn),
        "Last pause": times?.pause && duration(times.pause),
        "Memory of its own": usage?.memory_bytes && size(usage.memory_bytes),
        "CPU time": usage?.cpu_ms && duration(usage.cpu_ms),
        "Forks and branches": sandbox.branch_count,
        Deadline: expires_at_unix && date(expires_at_unix),
        Egress: [network.egress, ...(network.allow ?? network.deny ?? [])].join("\n"),
        Secrets: sandbox.secrets?.join("\n"),
        Mounts: sandbox.mounts.map(({ host, guest }) => `${host} at ${guest}`).join("\n"),
        Labels: Object.entries(sandbox.labels)
          .map(([name, value]) => `${name}=${value}`)
          .join("\n"),
      }}
    />
  );
}
