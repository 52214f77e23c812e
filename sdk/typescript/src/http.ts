// One HTTP exchange. Node's own `fetch` gives up on any reply after five minutes, and cannot upgrade
// a connection, so it is used only when the caller asks for it.

import http from "node:http";
import https from "node:https";
import { type Duplex, Readable, pipeline } from "node:stream";

export type Content = string | Uint8Array | AsyncIterable<Uint8Array>;

export interface Request {
  method: string;
  headers: Record<string, string>;
  body?: Content;
  signal: AbortSignal;
}

export interface Reply {
  status: number;
  body: AsyncIterable<Uint8Array>;
  /** @internal The connection, after an upgrade. */
  socket?: Duplex;
}

function isWhole(body?: Content): body is string | Uint8Array | undefined {
  return body === undefined || typeof body === "string" || body instanceof Uint8Array;
}

/** Each request has a connection of its own, so that none is lost to one that went stale. */
export function byNode(url: string, { body, ...options }: Request): Promise<Reply> {
  return new Promise((resolve, reject) => {
    const request = (url.startsWith("https:") ? https : http).request(url, { ...options, agent: false });
    request.on("error", reject);
    request.on("response", (reply) => resolve({ status: reply.statusCode ?? 0, body: reply }));
    request.on("upgrade", (_, socket, early) => {
      socket.unshift(early);
      resolve({ status: 101, body: Readable.from([]), socket });
    });
    if (isWhole(body)) {
      request.end(body);
    } else {
      pipeline(Readable.from(body), request, (error) => error && reject(error));
    }
  });
}

export async function byFetch(send: typeof fetch, url: string, request: Request): Promise<Reply> {
  const init = isWhole(request.body) ? request : { ...request, duplex: "half" };
  const reply = await send(url, init as RequestInit);
  return { status: reply.status, body: reply.body ?? Readable.from([]) };
}
