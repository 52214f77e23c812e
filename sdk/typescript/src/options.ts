// What callers can choose.

import type { Controller } from "./controller.js";
import type { Mount, Network, SandboxStatus } from "./wire.js";

export interface ControllerOptions {
  /** Default: `OFFSHOOT_URL`, `FORKD_URL`, or `http://127.0.0.1:8889`. */
  baseUrl?: string;
  /** Default: `OFFSHOOT_TOKEN`, `FORKD_TOKEN`, or the token in Offshoot's home. */
  token?: string;
  /**
   * How long to wait for a reply. Without it, a spawn, fork, BRANCH, rollback, suspend, resume or file
   * call may take any time, and the rest 60 seconds. Exec and eval always wait as long as
   * `timeoutSecs` needs.
   */
  timeoutMs?: number;
  /** Used in place of Node's HTTP client, for all but streamed commands and ports. */
  fetch?: typeof fetch;
}

/** How the children of a spawn or a fork start. */
export interface ChildOptions {
  ttlSecs?: number;
  /** Suspends a child after this long with no call, stream or connection. */
  idleSuspendSecs?: number;
  /** In a fork: keeps the source's labels, limits, idle time and deadline, unless others are given. */
  inherit?: boolean;
  env?: Record<string, string>;
  labels?: Record<string, string>;
  reseed?: boolean;
  restart?: "never" | "on-failure";
  network?: Network;
  mounts?: Mount[];
  /** The names of its secrets, in place of its source's. The variable of each holds a placeholder. */
  secrets?: string[];
  memoryLimitMib?: number;
  diskLimitMib?: number;
  cpuLimitPercent?: number;
  /** These three tune forkd, and change nothing. */
  perChildNetns?: boolean;
  prewarm?: boolean;
  liveFork?: boolean;
  /** Huge pages for memory that the snapshot never used. They are faster, and take more of the host. */
  hugepages?: boolean;
}

export interface SandboxOptions extends ChildOptions, ControllerOptions {
  /** Default: `OFFSHOOT_TAG`, `FORKD_TAG`, or `python`. */
  snapshotTag?: string;
  /** In place of one made from these options. */
  controller?: Controller;
}

export interface BuildOptions {
  tag: string;
  /** A path from the folder. It may lie outside that. */
  dockerfile?: string;
  /** Added to what is sent, by name. */
  files?: Record<string, string | Uint8Array>;
  buildArgs?: Record<string, string>;
  /** The stage to build. */
  target?: string;
  /** Runs the image's `ENTRYPOINT` and `CMD` before the snapshot. */
  start?: boolean;
  /** With false, the steps have no network. */
  network?: boolean;
  vcpus?: number;
  memoryMib?: number;
  diskMib?: number;
  cpu?: "host" | "x86-64-v2" | "x86-64-v3";
  /** Replaces a snapshot that has the tag. */
  force?: boolean;
  /** Gets each line of the log. */
  onLog?: (line: string) => void;
  /** Gives the build up. */
  signal?: AbortSignal;
}

/** What is left out stays as it is. */
export interface UpdateOptions {
  /** The new deadline, in seconds from now. Null removes the deadline. */
  ttlSecs?: number | null;
  /** Replaces all labels. */
  labels?: Record<string, string>;
}

export interface ListOptions {
  /** A sandbox must have all of them. */
  labels?: Record<string, string>;
  status?: SandboxStatus;
  /** A page that is shorter than this is the last. */
  limit?: number;
  /** The last id of the page before. */
  after?: string;
  /** Whether each has its last use, CPU time and memory. */
  usage?: boolean;
}

export interface EventOptions {
  /** The `lastEventId` of an earlier subscription, to go on from there. */
  lastEventId?: string;
}

export interface EvalOptions {
  /** Default: 30. */
  timeoutSecs?: number;
}

export interface CommandOptions {
  /** Default: 30, and no limit for `start` and for a job. With `Infinity` there is no limit. */
  timeoutSecs?: number;
  env?: Record<string, string>;
  cwd?: string;
  user?: string;
  /** The shell session that runs the command, which is then one script. */
  session?: string;
}

export interface RunOptions extends CommandOptions {
  /** Up to 16 MiB. */
  stdin?: string | Uint8Array;
  /** How many bytes of each stream are kept. The default, and the most, is 16 MiB. */
  outputLimit?: number;
  /** Of a stream that passes the limit, keeps the start and the end. */
  keepTail?: boolean;
  /** Kills the command, and rejects the call with the signal's reason. */
  signal?: AbortSignal;
}

export interface JobOptions extends CommandOptions {
  /** Keeps the input open for `write`. */
  stdin?: boolean;
  /** How many bytes of its newest output are kept. The default, and the most, is 16 MiB. */
  outputLimit?: number;
}

export interface StartOptions extends CommandOptions {
  /** Keeps the input open for `write`. So does `pty`. */
  stdin?: boolean;
  pty?: { cols: number; rows: number };
}
