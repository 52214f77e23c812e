// The paths and bodies of requests, and the warnings that they earn.

import type { ChildOptions, CommandOptions, ListOptions } from "./options.js";
import type { ExecOptions, SpawnOptions } from "./wire.js";

function segment(name: string): string {
  // A URL would drop these, and the request would reach another route.
  if (!name || name === "." || name === "..") {
    throw new TypeError(`${JSON.stringify(name)} is not an id or a tag`);
  }
  return encodeURIComponent(name);
}

export function sandboxPath(id: string, rest = ""): string {
  return `/v1/sandboxes/${segment(id)}${rest}`;
}

export function sessionPath(id: string, name: string): string {
  return sandboxPath(id, `/sessions/${segment(name)}`);
}

export function drainPath(name: string): string {
  return `/v1/nodes/${segment(name)}/drain`;
}

export function secretPath(name: string): string {
  return `/v1/secrets/${segment(name)}`;
}

export function snapshotPath(tag: string): string {
  return `/v1/snapshots/${segment(tag)}`;
}

/** The options of a spawn that say where and how many, and are not among its `ChildOptions`. */
const OTHER_OPTIONS = ["n", "snapshotTag", "controller", "baseUrl", "token", "timeoutMs", "fetch"];

export function childrenBody(n: number, options: ChildOptions): Omit<SpawnOptions, "snapshot_tag"> {
  const body = {
    n,
    ttl_secs: options.ttlSecs,
    idle_suspend_secs: options.idleSuspendSecs,
    inherit: options.inherit,
    env: options.env,
    labels: options.labels,
    reseed: options.reseed,
    restart: options.restart,
    network: options.network,
    mounts: options.mounts,
    secrets: options.secrets,
    memory_limit_mib: options.memoryLimitMib,
    disk_limit_mib: options.diskLimitMib,
    cpu_limit_percent: options.cpuLimitPercent,
    per_child_netns: options.perChildNetns,
    prewarm: options.prewarm,
    live_fork: options.liveFork,
    hugepages: options.hugepages,
  };
  // The daemon never sees a misspelt option, and so cannot warn of it.
  const known = Object.keys(body).map((name) => name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()));
  for (const name of Object.keys(options).filter((it) => ![...known, ...OTHER_OPTIONS].includes(it))) {
    showWarning(`the unknown option ${JSON.stringify(name)} was ignored`);
  }
  return body;
}

export function listQuery({ labels, status, limit, after, usage }: ListOptions) {
  return { label: pairs("a filter's label", labels), status, limit, after, usage };
}

/** Each as `NAME=VALUE`, for a query. */
export function pairs(what: string, values: Record<string, string> = {}): string[] | undefined {
  const texts = Object.entries(values).map(([name, value]) => {
    if (name.includes("=")) {
      throw new TypeError(`${what} cannot have the name ${JSON.stringify(name)}, because it contains "="`);
    }
    return `${name}=${value}`;
  });
  return texts.length > 0 ? texts : undefined;
}

export function showWarning(text: string): void {
  process.emitWarning(text, "OffshootWarning");
}

export function commandBody(args: readonly string[], options: CommandOptions): ExecOptions {
  if (typeof args === "string") {
    throw new TypeError("args is a list of a program and its arguments; commands.run takes a line");
  }
  // JSON has null for `Infinity`, which to the daemon means no time limit.
  const { timeoutSecs, env, cwd, user, session } = options;
  return { args: [...args], timeout_secs: timeoutSecs && Math.ceil(timeoutSecs), env, cwd, user, session };
}

/** A string is a script, for the session or else for `/bin/sh`. */
export function asArgs(command: string | readonly string[], { session }: CommandOptions = {}): readonly string[] {
  if (typeof command !== "string") return command;
  return session === undefined ? ["/bin/sh", "-c", command] : [command];
}

/** Short text goes as it is, which every daemon takes. JSON could make longer text too large. */
export function stdinFields(stdin?: string | Uint8Array): Pick<ExecOptions, "stdin" | "stdin_base64"> {
  if (stdin === undefined || (typeof stdin === "string" && stdin.length <= 2 << 20)) return { stdin };
  return { stdin_base64: Buffer.from(stdin).toString("base64") };
}
