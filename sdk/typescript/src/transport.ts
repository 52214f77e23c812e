// Requests to the daemon: credentials, time limits and errors. Nothing is ever sent twice.

import { randomBytes } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { ControllerError, NoDaemonError, OffshootError, TransportError } from "./errors.js";
import { type Content, type Reply, byFetch, byNode } from "./http.js";
import type { ControllerOptions } from "./options.js";
import * as settings from "./settings.js";
import { WebSocket } from "./websocket.js";

const DEFAULT_TIMEOUT_MS = 60_000;
/** The daemon gives up on a silent guest 20 seconds after the call's own timeout. */
const GRACE_SECS = 30;
/** A timer that is set for longer fires at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const UNREACHABLE = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "EHOSTUNREACH", "ENETUNREACH"];

export interface Call {
  json?: object;
  content?: Content;
  query?: Record<string, string | boolean | undefined>;
  headers?: Record<string, string>;
  /** For work that grows with the sandboxes' size or number. */
  long?: boolean;
  /** The timeout that the guest was given. */
  runsForSecs?: number;
}

export class Transport {
  readonly baseUrl: string;
  readonly timeoutMs: number;
  readonly #options: ControllerOptions;

  constructor(options: ControllerOptions) {
    this.baseUrl = settings.baseUrl(options.baseUrl);
    this.timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    this.#options = { ...options };
  }

  /** Looked up each time, since a daemon writes its token when it first starts. */
  get token(): string | undefined {
    return settings.token(this.#options.token);
  }

  /** The reply's JSON, if it has a body. */
  async call<T = void>(method: string, path: string, call: Call = {}): Promise<T> {
    const text = new TextDecoder().decode(await this.read(method, path, call));
    try {
      return (text ? JSON.parse(text) : undefined) as T;
    } catch (cause) {
      throw new TransportError(`the reply from ${this.baseUrl}${path} is not JSON`, { cause });
    }
  }

  read(method: string, path: string, call: Call = {}): Promise<Uint8Array> {
    return this.#send(method, path, call, (reply) => buffer(reply.body));
  }

  /** The time limit ends where the body starts. */
  stream(path: string, call: Call): Promise<AsyncIterable<Uint8Array>> {
    return this.#send("GET", path, call, (reply) => this.#chunks(reply, this.baseUrl + path));
  }

  websocket(path: string): Promise<WebSocket> {
    const url = this.baseUrl + path;
    const headers = {
      connection: "Upgrade",
      upgrade: "websocket",
      "sec-websocket-version": "13",
      "sec-websocket-key": randomBytes(16).toString("base64"),
    };
    return this.#send("GET", path, { headers }, async ({ socket, body }) => {
      if (socket) return new WebSocket(url, socket);
      await buffer(body);
      throw new TransportError(`${url} did not open a WebSocket`);
    });
  }

  async #send<T>(
    method: string,
    path: string,
    call: Call,
    take: (reply: Reply) => T | Promise<T>,
  ): Promise<T> {
    const query = new URLSearchParams();
    for (const [name, value] of Object.entries(call.query ?? {})) {
      if (value !== undefined) query.set(name, String(value));
    }
    const url = this.baseUrl + path + `?${query.toString()}`.replace(/^\?$/, "");
    const [headers, token] = [{ ...call.headers }, this.token];
    if (token) headers.authorization = `Bearer ${token}`;
    if (call.json) headers["content-type"] = "application/json";

    const [limit, waitMs] = [new AbortController(), this.#waitMs(call)];
    const timer = waitMs <= LONGEST_TIMER_MS ? setTimeout(() => limit.abort(), waitMs) : undefined;
    const body = call.json ? JSON.stringify(call.json) : call.content;
    const request = { method, headers, body, signal: limit.signal };
    const fetch = headers.upgrade ? undefined : this.#options.fetch;
    try {
      const reply = await (fetch ? byFetch(fetch, url, request) : byNode(url, request));
      if (reply.status < 300) return await take(reply);
      throw new ControllerError(reply.status, jsonOrText(String(await buffer(reply.body))), url);
    } catch (cause) {
      if (!limit.signal.aborted) throw this.#explain(cause, url);
      throw new TransportError(`${url} did not answer in time; raise \`timeoutMs\``, { cause });
    } finally {
      clearTimeout(timer);
    }
  }

  #waitMs({ long, runsForSecs }: Call): number {
    if (runsForSecs !== undefined) return Math.max(this.timeoutMs, (runsForSecs + GRACE_SECS) * 1000);
    return long ? (this.#options.timeoutMs ?? Infinity) : this.timeoutMs;
  }

  async *#chunks(reply: Reply, url: string): AsyncGenerator<Uint8Array> {
    try {
      yield* reply.body;
    } catch (cause) {
      throw this.#explain(cause, url);
    }
  }

  #explain(cause: unknown, url: string): OffshootError {
    if (cause instanceof OffshootError) return cause;
    // `fetch` wraps the system's error.
    const error = cause as { code?: string; cause?: { code?: string } } | undefined;
    const code = error?.code ?? error?.cause?.code ?? "";
    if (!UNREACHABLE.includes(code)) {
      return new TransportError(`the request to ${url} failed: ${String(cause)}`, { cause });
    }
    return new NoDaemonError(
      `cannot reach an Offshoot daemon at ${this.baseUrl} (${code}); ` +
        "start one with `offshoot serve`, or set OFFSHOOT_URL",
      { cause },
    );
  }
}

function jsonOrText(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
