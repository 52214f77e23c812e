import { type Attempt, type BestOfOptions, type Winner, bestOf } from "./best-of.js";
import { Controller } from "./controller.js";
import { ControllerError, EvalError } from "./errors.js";
import { Events } from "./events.js";
import { Files } from "./files.js";
import { Jobs } from "./jobs.js";
import type {
  ChildOptions,
  ControllerOptions,
  EvalOptions,
  EventOptions,
  ListOptions,
  RunOptions,
  SandboxOptions,
  StartOptions,
  UpdateOptions,
} from "./options.js";
import { Ports } from "./ports.js";
import { Process } from "./process.js";
import { asArgs, sandboxPath } from "./requests.js";
import { Sessions } from "./sessions.js";
import * as settings from "./settings.js";
import type {
  BranchOptions,
  ConnectionInfo,
  EvalResult,
  ExecResult,
  FileChange,
  Network,
  PingResult,
  SandboxInfo,
  SnapshotInfo,
} from "./wire.js";

/** How the interpreters print the one value whose JSON form is null. */
const NULLS = ["None", "null", "undefined"];

/** A sandbox or a snapshot, or its id or tag. */
export type Relative = Sandbox | SnapshotInfo | string;

export interface DiffOptions {
  /** Only this file, or what is under this folder. The default is `/`. */
  path?: string;
  /** The default is the state that the sandbox started from. */
  against?: Relative;
}

export interface MergeOptions {
  /** Only this file, or what is under this folder. The default is `/`. */
  path?: string;
  /** Gives the same result or conflict, and changes nothing. */
  dryRun?: boolean;
}

/** An array of sandboxes. `await using` kills them all. */
export interface SandboxGroup extends Array<Sandbox>, AsyncDisposable {
  /** Tries every one, and then throws the first error. */
  kill(): Promise<void>;
}

/** A child of a snapshot. `await using` kills it. */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  readonly files: Files;
  readonly jobs: Jobs;
  readonly sessions: Sessions;
  readonly ports: Ports;
  readonly commands = {
    /** Like `exec`, but a string is a script for `/bin/sh` or for the session. */
    run: (command: string | readonly string[], options?: RunOptions): Promise<ExecResult> =>
      this.exec(asArgs(command, options), options),
  };

  /** @param info What the daemon last said of the sandbox. `refresh` asks again. */
  constructor(
    readonly controller: Controller,
    public info: SandboxInfo,
  ) {
    this.id = info.id;
    this.files = new Files(controller.transport, info.id);
    this.jobs = new Jobs(controller.transport, info.id);
    this.sessions = new Sessions(controller, info.id);
    this.ports = new Ports(controller.transport, info.id);
  }

  /** Starts one that lives until `kill`, or until its `ttlSecs` have passed. */
  static async create(options: SandboxOptions = {}): Promise<Sandbox> {
    return (await Sandbox.spawn({ ...options, n: 1 }))[0]!;
  }

  /** Starts `n` in one request: all of them, or none. */
  static async spawn(options: SandboxOptions & { n?: number } = {}): Promise<SandboxGroup> {
    const controller = options.controller ?? new Controller(options);
    const snapshotTag = settings.tag(options.snapshotTag);
    return group(controller, await controller.spawnSandboxes({ ...options, snapshotTag }));
  }

  /** One that already exists. A suspended one is not woken. */
  static async connect(
    id: string,
    options: ControllerOptions & { controller?: Controller } = {},
  ): Promise<Sandbox> {
    const controller = options.controller ?? new Controller(options);
    return new Sandbox(controller, await controller.getSandbox(id));
  }

  /** The sandboxes that the controller's `listSandboxes` finds. */
  static async list(
    options: ListOptions & ControllerOptions & { controller?: Controller } = {},
  ): Promise<SandboxGroup> {
    const controller = options.controller ?? new Controller(options);
    return group(controller, await controller.listSandboxes(options));
  }

  /** Starts one, and kills it when `use` has ended. */
  static async with<T>(options: SandboxOptions, use: (sandbox: Sandbox) => T | Promise<T>): Promise<T> {
    const sandbox = await Sandbox.create(options);
    try {
      return await use(sandbox);
    } finally {
      await sandbox.kill();
    }
  }

  /** Runs a program to its end, with no shell. An exit code other than 0 does not throw. */
  exec(args: readonly string[], options?: RunOptions): Promise<ExecResult> {
    return this.controller.execCommand(this.id, args, options);
  }

  /** Starts a program, and streams its output. */
  start(args: readonly string[], options: StartOptions = {}): Promise<Process> {
    return Process.start(this.controller.transport, this.id, args, options);
  }

  /**
   * Runs code in the warm interpreter, and throws `EvalError` if that fails.
   *
   * It gives the final expression's JSON form where there is one, and otherwise its repr. An integer
   * that a number cannot hold is a bigint.
   */
  async eval(code: string, options?: EvalOptions): Promise<unknown> {
    const done = await this.evaluate(code, options);
    const { value, result } = done;
    if (done.error !== null) throw new EvalError(done);
    if (result === null) return null;
    if (typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(result)) {
      return BigInt(result);
    }
    return value ?? (NULLS.includes(result) ? null : result);
  }

  /** Like `eval`, but it gives the output and the error too, and does not throw that. */
  evaluate(code: string, options?: EvalOptions): Promise<EvalResult> {
    return this.controller.evalCode(this.id, code, options);
  }

  /** Starts `n` children with this sandbox's memory and files. They can outlive it. */
  async fork(n = 1, options: ChildOptions = {}): Promise<SandboxGroup> {
    return group(this.controller, await this.controller.forkSandbox(this.id, { ...options, n }));
  }

  /** Saves this sandbox as a snapshot, which stays until it is deleted. */
  branch(options?: BranchOptions): Promise<SnapshotInfo> {
    return this.controller.branchSandbox(this.id, options);
  }

  /** Goes back to a snapshot, with the same id. */
  async rollback(snapshot: string | SnapshotInfo): Promise<void> {
    const tag = typeof snapshot === "string" ? snapshot : snapshot.tag;
    this.info = await this.controller.rollbackSandbox(this.id, tag);
  }

  /** The files that it has changed since it started, or that differ from those of `against`. */
  diff({ path, against }: DiffOptions = {}): Promise<FileChange[]> {
    const query = { path, against: against && nameOf(against) };
    return this.controller.transport.call("GET", sandboxPath(this.id, "/changes"), { query, long: true });
  }

  /** The same as a patch that `git apply` takes. Its paths are relative to `path`. */
  patch({ path, against }: DiffOptions = {}): Promise<Uint8Array> {
    const query = { path, against: against && nameOf(against), format: "patch" };
    return this.controller.transport.read("GET", sandboxPath(this.id, "/changes"), { query, long: true });
  }

  /**
   * Applies a relative's changes to files, and gives what changed here.
   *
   * It makes all of them, or none and throws `MergeConflictError`.
   */
  async merge(from: Relative, { path, dryRun }: MergeOptions = {}): Promise<FileChange[]> {
    const call = { json: { from: nameOf(from), path, dry_run: dryRun }, long: true };
    const route = sandboxPath(this.id, "/merge");
    return (await this.controller.transport.call<{ applied: FileChange[] }>("POST", route, call)).applied;
  }

  /**
   * Runs `attempt` in `n` forks, and keeps the one that scores highest. Of equal scores the first wins.
   *
   * There is no winner if every attempt is out. After an error or an abort, no fork is left.
   */
  bestOf(n: number, attempt: Attempt, options: BestOfOptions = {}): Promise<Winner | undefined> {
    return bestOf(this, n, attempt, options);
  }

  /** Saves this sandbox and frees its memory. It keeps its id, and any call wakes it. */
  async suspend(): Promise<void> {
    this.info = await this.controller.suspendSandbox(this.id);
  }

  /** Wakes this sandbox, or revives it from its last suspend if it has failed. */
  async resume(): Promise<void> {
    this.info = await this.controller.resumeSandbox(this.id);
  }

  /** Sets a new deadline or new labels. */
  async update(changes: UpdateOptions): Promise<void> {
    this.info = await this.controller.updateSandbox(this.id, changes);
  }

  /** Replaces the policy or `bandwidth_mbps`. Connections that are now forbidden are cut. */
  async setNetwork(network: Network): Promise<void> {
    this.info = await this.controller.setNetwork(this.id, network);
  }

  /** Its newest connections and look-ups, allowed or refused, with the oldest first. */
  connections(): Promise<ConnectionInfo[]> {
    return this.controller.listConnections(this.id);
  }

  /** Subscribes to this sandbox's events, and to `missed`. The last is `sandbox_ended`. */
  events({ lastEventId }: EventOptions = {}): Promise<Events> {
    return Events.subscribe(this.controller.transport, lastEventId, this.id);
  }

  async refresh(): Promise<SandboxInfo> {
    return (this.info = await this.controller.getSandbox(this.id));
  }

  ping(): Promise<PingResult> {
    return this.controller.pingSandbox(this.id);
  }

  /** The guest's console. */
  logs(): Promise<string> {
    return this.controller.sandboxLogs(this.id);
  }

  /** Ends it. It is no error if it has already ended. */
  async kill(): Promise<void> {
    try {
      await this.controller.killSandbox(this.id);
    } catch (error) {
      if (!(error instanceof ControllerError && error.status === 404)) throw error;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.kill();
  }
}

function nameOf(relative: Relative): string {
  if (relative instanceof Sandbox) return relative.id;
  return typeof relative === "string" ? relative : relative.tag;
}

function group(controller: Controller, infos: SandboxInfo[]): SandboxGroup {
  const sandboxes = infos.map((info) => new Sandbox(controller, info));
  const kill = async () => {
    const errors: unknown[] = [];
    for (const sandbox of sandboxes) await sandbox.kill().catch((error) => errors.push(error));
    if (errors.length > 0) throw errors[0];
  };
  const methods = { kill: { value: kill }, [Symbol.asyncDispose]: { value: kill } };
  return Object.defineProperties(sandboxes, methods) as SandboxGroup;
}
