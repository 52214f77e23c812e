// What callers can choose.

import type { Controller } from "./controller.js";
import type { Mount, Network } from "./wire.js";

export interface ControllerOptions {
  /** Default: `OFFSHOOT_URL`, `FORKD_URL`, or `http://127.0.0.1:8889`. */
  baseUrl?: string;
  /** Default: `OFFSHOOT_TOKEN`, `FORKD_TOKEN`, or the token in Offshoot's home. */
  token?: string;
  /**
   * How long to wait for a reply. Without it, a spawn, fork, BRANCH, rollback or file call may take
   * any time, and the rest 60 seconds. Exec and eval always wait as long as `timeoutSecs` needs.
   */
  timeoutMs?: number;
  /** Used in place of Node's HTTP client, for all but streamed commands and ports. */
  fetch?: typeof fetch;
}

/** How the children of a spawn or a fork start. */
export interface ChildOptions {
  ttlSecs?: number;
  env?: Record<string, string>;
  labels?: Record<string, string>;
  reseed?: boolean;
  restart?: "never" | "on-failure";
  network?: Network;
  mounts?: Mount[];
  memoryLimitMib?: number;
  diskLimitMib?: number;
  cpuLimitPercent?: number;
  /** These four tune forkd, and change nothing. */
  perChildNetns?: boolean;
  prewarm?: boolean;
  liveFork?: boolean;
  hugepages?: boolean;
}

export interface SandboxOptions extends ChildOptions, ControllerOptions {
  /** Default: `OFFSHOOT_TAG`, `FORKD_TAG`, or `python`. */
  snapshotTag?: string;
  /** In place of one made from these options. */
  controller?: Controller;
}

export interface EvalOptions {
  /** Default: 30. */
  timeoutSecs?: number;
}

export interface CommandOptions {
  /** Default: 30, and no limit for `start`. */
  timeoutSecs?: number;
  env?: Record<string, string>;
  cwd?: string;
  user?: string;
}

export interface RunOptions extends CommandOptions {
  stdin?: string;
}

export interface StartOptions extends CommandOptions {
  /** Keeps the input open for `write`. So does `pty`. */
  stdin?: boolean;
  pty?: { cols: number; rows: number };
}
