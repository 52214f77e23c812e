import { build } from "./builds.js";
import { Events } from "./events.js";
import type {
  BuildOptions,
  ChildOptions,
  ControllerOptions,
  EvalOptions,
  EventOptions,
  ListOptions,
  RunOptions,
  UpdateOptions,
} from "./options.js";
import {
  childrenBody,
  commandBody,
  drainPath,
  listQuery,
  sandboxPath,
  secretPath,
  showWarning,
  snapshotPath,
  stdinFields,
} from "./requests.js";
import { Transport } from "./transport.js";
import type {
  BranchOptions,
  ConnectionInfo,
  EvalResult,
  ExecResult,
  Network,
  NodeInfo,
  PingResult,
  SandboxInfo,
  SecretInfo,
  SnapshotInfo,
  Version,
} from "./wire.js";

const DEFAULT_TIMEOUT_SECS = 30;

/** A daemon: the HTTP API, a method for a route. It has those of forkd's `Controller`. */
export class Controller {
  /** @internal */
  readonly transport: Transport;

  constructor(options: ControllerOptions = {}) {
    this.transport = new Transport(options);
  }

  get baseUrl(): string {
    return this.transport.baseUrl;
  }

  get token(): string | undefined {
    return this.transport.token;
  }

  get timeoutMs(): number {
    return this.transport.timeoutMs;
  }

  async version(): Promise<Version> {
    return await this.transport.call("GET", "/version");
  }

  async listSnapshots(): Promise<SnapshotInfo[]> {
    return await this.transport.call("GET", "/v1/snapshots");
  }

  async getSnapshot(tag: string): Promise<SnapshotInfo> {
    return await this.transport.call("GET", snapshotPath(tag));
  }

  /** If others name it as their parent, `cascade` deletes them too, and `force` keeps them. */
  async deleteSnapshot(tag: string, options: { cascade?: boolean; force?: boolean } = {}): Promise<void> {
    const query = { cascade: options.cascade, force: options.force };
    await this.transport.call("DELETE", snapshotPath(tag), { query, long: true });
  }

  /** Sends a folder that has a `recipe.toml` or a `Dockerfile`, and builds it as a snapshot. */
  build(folder: string | null, options: BuildOptions): Promise<SnapshotInfo> {
    return build(this.transport, folder, options);
  }

  /** Starts `n` children of a snapshot: all of them, or none. */
  async spawnSandboxes(options: ChildOptions & { snapshotTag: string; n?: number }): Promise<SandboxInfo[]> {
    const json = { snapshot_tag: options.snapshotTag, ...childrenBody(options.n ?? 1, options) };
    return warned(await this.transport.createOrStart("/v1/sandboxes", json));
  }

  /** Starts `n` children of a sandbox. */
  async forkSandbox(id: string, options: ChildOptions & { n?: number } = {}): Promise<SandboxInfo[]> {
    const json = childrenBody(options.n ?? 1, options);
    return warned(await this.transport.create(sandboxPath(id, "/fork"), json));
  }

  /** In the order of their ids. */
  async listSandboxes(options: ListOptions = {}): Promise<SandboxInfo[]> {
    const query = listQuery(options);
    if (Object.values(query).some((value) => value !== undefined)) {
      await this.transport.require("paging", "filters and pages");
    }
    return await this.transport.call("GET", "/v1/sandboxes", { query });
  }

  async getSandbox(id: string): Promise<SandboxInfo> {
    return await this.transport.call("GET", sandboxPath(id));
  }

  /** Sets a new deadline or new labels. */
  async updateSandbox(id: string, { ttlSecs, labels }: UpdateOptions): Promise<SandboxInfo> {
    return await this.transport.call("PATCH", sandboxPath(id), { json: { ttl_secs: ttlSecs, labels } });
  }

  /** Replaces the policy or `bandwidth_mbps`. Connections that are now forbidden are cut. */
  async setNetwork(id: string, network: Network): Promise<SandboxInfo> {
    const info = await this.transport.call<SandboxInfo>("PUT", sandboxPath(id, "/network"), { json: network });
    return warned([info])[0]!;
  }

  /** A sandbox's newest connections and look-ups, allowed or refused, with the oldest first. */
  async listConnections(id: string): Promise<ConnectionInfo[]> {
    return await this.transport.call("GET", sandboxPath(id, "/connections"));
  }

  /** Makes or replaces a secret, whose value is only ever sent to `hosts`. */
  async setSecret(name: string, value: string, hosts: readonly string[]): Promise<SecretInfo> {
    await this.transport.requireOrStart("secrets", "secrets");
    return await this.transport.call("PUT", secretPath(name), { json: { value, hosts } });
  }

  /** The secrets, without their values. */
  async listSecrets(): Promise<SecretInfo[]> {
    return await this.transport.call("GET", "/v1/secrets");
  }

  async deleteSecret(name: string): Promise<void> {
    await this.transport.call("DELETE", secretPath(name));
  }

  /** The daemons behind a gateway, and their loads. */
  async listNodes(): Promise<NodeInfo[]> {
    return await this.transport.call("GET", "/v1/nodes");
  }

  /** Moves a node's sandboxes to other nodes, and returns their ids. */
  async drainNode(name: string): Promise<string[]> {
    const reply: { moved: string[] } = await this.transport.call("POST", drainPath(name), { long: true });
    return reply.moved;
  }

  /** Lets a node that has been drained have sandboxes again. */
  async undrainNode(name: string): Promise<void> {
    await this.transport.call("DELETE", drainPath(name));
  }

  /** Saves a sandbox and frees its memory. It keeps its id, and any call wakes it. */
  async suspendSandbox(id: string): Promise<SandboxInfo> {
    return await this.transport.call("POST", sandboxPath(id, "/suspend"), { long: true });
  }

  /** Wakes a sandbox, or revives a failed one from its last suspend. */
  async resumeSandbox(id: string): Promise<SandboxInfo> {
    return await this.transport.call("POST", sandboxPath(id, "/resume"), { long: true });
  }

  async killSandbox(id: string): Promise<void> {
    await this.transport.call("DELETE", sandboxPath(id));
  }

  /** Saves a sandbox as a snapshot. */
  async branchSandbox(id: string, options: BranchOptions = {}): Promise<SnapshotInfo> {
    const { tag, wait, parent_tag, diff, measure_diff } = options;
    let { mode } = options;
    // All modes are alike, but the daemon keeps forkd's rules on which goes with what.
    if (!measure_diff) mode ??= diff || parent_tag ? "diff" : wait === false ? "live" : undefined;
    const json: BranchOptions = { tag, wait, parent_tag, measure_diff, ...(mode ? { mode } : { diff }) };
    return await this.transport.create(sandboxPath(id, "/branch"), json);
  }

  /** Takes a sandbox back to a snapshot. It keeps its id. */
  async rollbackSandbox(id: string, tag: string): Promise<SandboxInfo> {
    return await this.transport.call("POST", sandboxPath(id, "/rollback"), { json: { tag }, long: true });
  }

  async execCommand(id: string, args: readonly string[], options: RunOptions = {}): Promise<ExecResult> {
    const runsForSecs = options.timeoutSecs ?? DEFAULT_TIMEOUT_SECS;
    const json = {
      ...commandBody(args, { ...options, timeoutSecs: runsForSecs }),
      ...stdinFields(options.stdin ?? undefined),
      output_limit: options.outputLimit,
      keep_tail: options.keepTail || undefined,
    };
    const newer = [json.stdin_base64, json.output_limit, json.keep_tail, json.session];
    if (runsForSecs === Infinity || newer.some((field) => field !== undefined)) {
      await this.transport.require("commands", "these options of a command");
    }
    const { signal } = options;
    signal?.throwIfAborted();
    try {
      return await this.transport.call("POST", sandboxPath(id, "/exec"), { json, runsForSecs, signal });
    } catch (error) {
      signal?.throwIfAborted();
      throw error;
    }
  }

  async evalCode(id: string, code: string, options: EvalOptions = {}): Promise<EvalResult> {
    const runsForSecs = options.timeoutSecs ?? DEFAULT_TIMEOUT_SECS;
    const json = { code, timeout_secs: Math.ceil(runsForSecs) };
    return await this.transport.call("POST", sandboxPath(id, "/eval"), { json, runsForSecs });
  }

  async pingSandbox(id: string): Promise<PingResult> {
    return await this.transport.call("POST", sandboxPath(id, "/ping"));
  }

  /** The guest's console. */
  async sandboxLogs(id: string): Promise<string> {
    return new TextDecoder().decode(await this.transport.read("GET", sandboxPath(id, "/logs")));
  }

  /** Subscribes to all that happens from now on, or after `lastEventId`. */
  events({ lastEventId }: EventOptions = {}): Promise<Events> {
    return Events.subscribe(this.transport, lastEventId);
  }
}

function warned(children: SandboxInfo[]): SandboxInfo[] {
  children[0]?.warnings?.forEach(showWarning);
  return children;
}
