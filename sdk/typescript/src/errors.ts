import type { EvalResult } from "./wire.js";

/** The base of this package's errors. */
export class OffshootError extends Error {
  override name = "OffshootError";
}

/** The daemon refused a request. */
export class ControllerError extends OffshootError {
  override name = "ControllerError";
  /** The daemon's reason. */
  readonly cause: string;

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
  }
}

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
