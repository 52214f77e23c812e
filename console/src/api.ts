// Requests to the daemon's public API.

import { type SignIn, current, signOut } from "./sign-in";

export type * from "../../sdk/typescript/src/wire";

export class Refusal extends Error {
  constructor(
    message: string,
    readonly status: number,
    /** The paths of a merge's conflict. */
    readonly conflicts: string[] = [],
  ) {
    super(message);
  }
}

interface Call {
  query?: Record<string, string | undefined>;
  json?: object;
  file?: Blob;
  signal?: AbortSignal;
  /** In place of the sign-in. */
  key?: string;
}

export async function send(method: string, path: string, { query = {}, json, file, signal, key }: Call = {}): Promise<Response> {
  const url = new URL(path, location.origin);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
  const token = key ?? current()?.token;
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
  if (json) headers.set("content-type", "application/json");
  const reply = await fetch(url, { method, headers, signal, body: json ? JSON.stringify(json) : file }).catch((cause: unknown) => {
    throw new Error("The daemon does not answer.", { cause });
  });
  if (reply.ok) return reply;
  const problem = (await reply.json().catch(() => ({}))) as { error?: string; conflicts?: string[] };
  if (reply.status === 401 && key === undefined) signOut("Your sign-in has expired.");
  throw new Refusal(problem.error ?? `The daemon answered with ${reply.status}.`, reply.status, problem.conflicts);
}

export async function ask<T>(method: string, path: string, call?: Call): Promise<T> {
  return (await (await send(method, path, call)).json()) as T;
}

export async function readText(path: string, call?: Call): Promise<string> {
  return (await send("GET", path, call)).text();
}

export function sandboxPath(id: string, rest = ""): string {
  return `/v1/sandboxes/${encodeURIComponent(id)}${rest}`;
}

/** Takes a key, or the token of a link. A daemon that has no token takes an empty one. */
export function requestSignIn(key: string): Promise<SignIn> {
  return ask("POST", "/v1/sign-ins", { key, json: {} });
}

export function openSocket(path: string): WebSocket {
  const socket = new WebSocket(location.origin.replace(/^http/, "ws") + path, ["offshoot", current()?.token ?? "none"]);
  socket.binaryType = "arraybuffer";
  return socket;
}
