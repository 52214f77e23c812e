// The JSON objects of the HTTP API. Their names are those that `@deeplethe/forkd` exports.

export type BranchMode = "full" | "diff" | "live";

export interface Network {
  egress?: "none" | "public" | "allow";
  allow?: string[];
  /** In a reply: why the host could not give the sandbox a link. */
  error?: string;
}

export interface Mount {
  host: string;
  guest: string;
  read_only?: boolean;
}

export interface SandboxInfo {
  id: string;
  snapshot_tag: string;
  status: "running" | "restarting" | "failed";
  restarts: number;
  error: string | null;
  created_at_unix: number;
  pid: number | null;
  labels: Record<string, string>;
  network: Network;
  mounts: Mount[];
  memory_limit_mib: number | null;
  disk_limit_mib: number | null;
  cpu_limit_percent: number | null;
  has_branched: boolean;
  branch_count: number;
  netns: string | null;
  guest_addr: string;
  last_branch_memory_path: string | null;
}

export interface SnapshotInfo {
  tag: string;
  dir: string;
  created_at_unix: number;
  status: "writing" | "ready" | "failed";
  bootable: boolean;
  vcpus?: number;
  memory_mib?: number;
  branched_from?: string;
  pause_ms?: number;
  pause_us?: number;
  diff_ms?: number;
  diff_physical_bytes?: number;
  diff_logical_bytes?: number;
  warning?: string;
}

/** The body of a spawn. */
export interface SpawnOptions {
  snapshot_tag: string;
  n?: number;
  ttl_secs?: number;
  env?: Record<string, string>;
  labels?: Record<string, string>;
  reseed?: boolean;
  restart?: "never" | "on-failure";
  network?: Network;
  mounts?: Mount[];
  memory_limit_mib?: number;
  disk_limit_mib?: number;
  cpu_limit_percent?: number;
  per_child_netns?: boolean;
  prewarm?: boolean;
  live_fork?: boolean;
  hugepages?: boolean;
}

/** The body of a BRANCH. */
export interface BranchOptions {
  tag?: string;
  /** With false, the snapshot may still be `writing` when the call returns. */
  wait?: boolean;
  parent_tag?: string;
  /** These three are forkd's. All modes take the same path. */
  mode?: BranchMode;
  diff?: boolean;
  measure_diff?: boolean;
}

/** The body of an exec. */
export interface ExecOptions {
  args: string[];
  timeout_secs?: number;
  env?: Record<string, string>;
  cwd?: string;
  user?: string;
  stdin?: string;
}

export interface ExecResult {
  stdout: string;
  stderr: string;
  /** -N after signal N, and 124 after the timeout. */
  exit_code: number;
  timed_out: boolean;
  truncated: boolean;
}

export interface EvalResult extends ExecResult {
  /** The repr of the final expression. */
  result: string | null;
  /** Its JSON form, where it has one. */
  value: unknown;
  error: string | null;
}

export interface PingResult {
  pong: boolean;
  numpy_version: string;
  pid: number;
  agent_lang: string;
  warmup_ready: boolean;
  [field: string]: unknown;
}

export interface Version {
  version: string;
  api: string;
  accel: "kvm" | "emulated";
}

export interface FileInfo {
  path: string;
  kind: "file" | "dir" | "other";
  /** In octal. */
  mode: string;
  size: number;
  modified_unix: number;
  owner: string;
  group: string;
  link_target: string | null;
}
