import type { WebSocket } from "./websocket.js";

/** One TCP connection to a port in a guest. Iterate over it for all that the guest sends. */
export class Tunnel implements AsyncDisposable, AsyncIterable<Uint8Array> {
  readonly #socket: WebSocket;
  #readAll = false;
  #wroteAll = false;

  /** @internal */
  constructor(socket: WebSocket) {
    this.#socket = socket;
  }

  /** The next bytes, or none once the guest has ended its direction. */
  async read(): Promise<Uint8Array> {
    if (this.#readAll) return new Uint8Array();
    const message = Buffer.from(await this.#socket.receive());
    this.#readAll = message.length === 0;
    return message;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Uint8Array, void> {
    for (let data; (data = await this.read()).length > 0; ) yield data;
  }

  write(data: string | Uint8Array): Promise<void> {
    return this.#socket.sendBytes(data);
  }

  /** Ends this direction. The guest can still send. */
  async writeEof(): Promise<void> {
    await this.#socket.sendEmpty();
    this.#wroteAll = true;
  }

  async close(): Promise<void> {
    // The daemon hangs up once it has passed everything on. A reset could lose some.
    if (this.#readAll && this.#wroteAll) await this.#socket.receive().catch(() => {});
    this.#socket.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
