/// <reference lib="esnext.disposable" preserve="true" />

// Node has had this symbol since 18.18. The classes below need it when they are defined.
import "./dispose.js";

export type { Attempt, BestOfOptions, Winner } from "./best-of.js";
export { Controller } from "./controller.js";
export {
  AgentTooOldError,
  BuildFailedError,
  BusyError,
  CallInterruptedError,
  ConflictError,
  ControllerError,
  EvalError,
  InternalError,
  InvalidRequestError,
  MergeConflictError,
  NoDaemonError,
  NotFoundError,
  OffshootError,
  PermissionDeniedError,
  PortClosedError,
  QuotaExceededError,
  RequestTimeoutError,
  SandboxFailedError,
  SandboxNotFoundError,
  SandboxSuspendedError,
  SnapshotNotFoundError,
  TagTakenError,
  TransportError,
  UnauthorizedError,
  UnavailableError,
} from "./errors.js";
export type { Events } from "./events.js";
export type { Files } from "./files.js";
export type { Job, Jobs } from "./jobs.js";
export type * from "./options.js";
export type { Forward, Ports } from "./ports.js";
export type { Output, Process } from "./process.js";
export { type DiffOptions, type MergeOptions, type Relative, Sandbox, type SandboxGroup } from "./sandbox.js";
export type { Session, Sessions } from "./sessions.js";
export type { Tunnel } from "./tunnel.js";
export type {
  BranchMode,
  BranchOptions,
  ConnectionInfo,
  EvalResult,
  ExecOptions,
  ExecResult,
  FileChange,
  FileInfo,
  JobInfo,
  Mount,
  Network,
  NodeInfo,
  PingResult,
  SandboxEvent,
  SandboxInfo,
  SandboxStatus,
  SecretInfo,
  SessionInfo,
  SnapshotInfo,
  SpawnOptions,
  Version,
} from "./wire.js";
