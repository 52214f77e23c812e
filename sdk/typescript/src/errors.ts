import type { EvalResult } from "./wire.js";

/** The base of this package's errors. */
export class OffshootError extends Error {
  override name = "OffshootError";
}

/** The daemon refused a request. Its subclasses keep its `name`, which callers may compare. */
export class ControllerError extends OffshootError {
  override name = "ControllerError";
  /** The daemon's reason. */
  readonly cause: string;
  /** The reason as a stable word, if the daemon gave one. */
  readonly code: string | undefined;
  /** Linux's number for the error, if a system call failed. */
  readonly errno: number | undefined;

  constructor(
    readonly status: number,
    readonly body: unknown,
    readonly url: string,
  ) {
    const said = (body as { error?: unknown } | null | undefined)?.error ?? body;
    const cause = typeof said === "string" ? said : JSON.stringify(said);
    const hint = status === 401 ? "; set OFFSHOOT_TOKEN to the daemon's token" : "";
    super(`${cause} (HTTP ${status} from ${url})${hint}`);
    this.cause = cause;
    this.code = codeOf(body);
    this.errno = (body as { errno?: number } | null | undefined)?.errno;
  }
}

/** The request is wrong, and would be refused again. */
export class InvalidRequestError extends ControllerError {}

/** The request did not reach the daemon whole in time. */
export class RequestTimeoutError extends ControllerError {}

/** The daemon does not serve this caller. */
export class UnauthorizedError extends ControllerError {}

/** The guest's user may not do that to the file. */
export class PermissionDeniedError extends ControllerError {}

/** Something that the request names does not exist, such as a file or a process. */
export class NotFoundError extends ControllerError {}

/** The sandbox has ended, or never existed. */
export class SandboxNotFoundError extends NotFoundError {}

/** No snapshot has the tag. */
export class SnapshotNotFoundError extends NotFoundError {}

/** The state of a sandbox or a snapshot does not allow the request. */
export class ConflictError extends ControllerError {}

/** A snapshot already has the tag. */
export class TagTakenError extends ConflictError {}

/** Both sides of a merge have changed the paths in `conflicts`. Nothing was changed. */
export class MergeConflictError extends ConflictError {
  get conflicts(): string[] {
    return (this.body as { conflicts: string[] }).conflicts;
  }
}

/** Nothing in the guest listens on the port. */
export class PortClosedError extends ConflictError {}

/** A rollback or a restart replaced the guest during the call. */
export class CallInterruptedError extends ConflictError {}

/** A suspend cut the call short. Its process goes on when the sandbox wakes. */
export class SandboxSuspendedError extends ConflictError {}

/** The sandbox's guest has failed. */
export class SandboxFailedError extends ConflictError {}

/** The snapshot's agent lacks the feature. The message says what to rebuild. */
export class AgentTooOldError extends ConflictError {}

/** An image could not be built. */
export class BuildFailedError extends ControllerError {}

/** The daemon, its storage or a guest's agent failed. */
export class InternalError extends ControllerError {}

/** The daemon cannot serve the request at present. */
export class UnavailableError extends ControllerError {}

/** The daemon or the sandbox is at a cap. The request may succeed later. */
export class BusyError extends UnavailableError {}

/** The tenant would pass a quota. Nothing was done. */
export class QuotaExceededError extends ControllerError {}

/** No whole reply came. The daemon may or may not have acted on the request. */
export class TransportError extends OffshootError {
  override name = "TransportError";
}

/** No connection could be made, so nothing was sent. */
export class NoDaemonError extends TransportError {
  override name = "NoDaemonError";
}

/** The code threw, timed out or ended the interpreter. `result.stderr` has the traceback. */
export class EvalError extends OffshootError {
  override name = "EvalError";

  constructor(readonly result: EvalResult) {
    super(`eval error: ${result.error}`);
  }
}

const CLASSES = new Map<string | undefined, typeof ControllerError>([
  ["invalid_input", InvalidRequestError],
  ["invalid_body", InvalidRequestError],
  ["body_too_large", InvalidRequestError],
  ["unsupported_media_type", InvalidRequestError],
  ["upgrade_required", InvalidRequestError],
  ["route_not_found", InvalidRequestError],
  ["method_not_allowed", InvalidRequestError],
  ["request_timeout", RequestTimeoutError],
  ["unauthorized", UnauthorizedError],
  ["forbidden", UnauthorizedError],
  ["permission_denied", PermissionDeniedError],
  ["not_found", NotFoundError],
  ["workspace_not_found", NotFoundError],
  ["secret_not_found", NotFoundError],
  ["sandbox_not_found", SandboxNotFoundError],
  ["snapshot_not_found", SnapshotNotFoundError],
  ["workspace_exists", ConflictError],
  ["tag_holds_state", ConflictError],
  ["snapshot_writing", ConflictError],
  ["has_dependents", ConflictError],
  ["snapshot_unbootable", ConflictError],
  ["idempotency_key_reused", ConflictError],
  ["tag_taken", TagTakenError],
  ["merge_conflict", MergeConflictError],
  ["port_closed", PortClosedError],
  ["interrupted", CallInterruptedError],
  ["sandbox_suspended", SandboxSuspendedError],
  ["sandbox_failed", SandboxFailedError],
  ["agent_too_old", AgentTooOldError],
  ["build_failed", BuildFailedError],
  ["internal", InternalError],
  ["storage_error", InternalError],
  ["guest_error", InternalError],
  ["no_kvm", UnavailableError],
  ["shutting_down", UnavailableError],
  ["node_unavailable", UnavailableError],
  ["node_not_found", NotFoundError],
  ["busy", BusyError],
  ["quota_exceeded", QuotaExceededError],
  ["tenant_not_found", NotFoundError],
  ["authority_not_trusted", ConflictError],
  ["tenant_exists", ConflictError],
  ["tenant_not_empty", ConflictError],
]);

/** @internal Returns the error of the class that the body's code belongs to. */
export function refusal(status: number, body: unknown, url: string): ControllerError {
  const Refusal = CLASSES.get(codeOf(body)) ?? ControllerError;
  return new Refusal(status, body, url);
}

function codeOf(body: unknown): string | undefined {
  const code = (body as { code?: unknown } | null | undefined)?.code;
  return typeof code === "string" ? code : undefined;
}
