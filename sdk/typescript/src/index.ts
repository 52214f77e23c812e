/// <reference lib="esnext.disposable" preserve="true" />

// Node has had this symbol since 18.18. The classes below need it when they are defined.
import "./dispose.js";

export { Controller } from "./controller.js";
export { ControllerError, EvalError, NoDaemonError, OffshootError, TransportError } from "./errors.js";
export type { Files } from "./files.js";
export type * from "./options.js";
export type { Forward, Ports } from "./ports.js";
export type { Output, Process } from "./process.js";
export { Sandbox, type SandboxGroup } from "./sandbox.js";
export type { Tunnel } from "./tunnel.js";
export type * from "./wire.js";
