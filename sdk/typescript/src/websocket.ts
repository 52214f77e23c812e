// The client's end of a WebSocket (RFC 6455), with no extensions. Node has none of its own before
// version 22, and that one cannot hold a sender back.

import { randomBytes } from "node:crypto";
import type { Duplex } from "node:stream";
import { TransportError } from "./errors.js";

const [TEXT, BINARY, CLOSE, PING, PONG] = [0x1, 0x2, 0x8, 0x9, 0xa];
const [FINAL, MASKED] = [0x80, 0x80];
/** These lengths mean that the real one follows, in 2 and in 8 bytes. */
const [SHORT, LONG] = [126, 127];
/** The daemon takes messages of up to 2 MiB. */
const CHUNK = 128 << 10;

/** Nothing is read before it is asked for, so the slower end sets the pace. */
export class WebSocket {
  readonly url: string;
  readonly #socket: Duplex;
  readonly #incoming: AsyncIterator<Buffer>;
  #unread: Buffer = Buffer.alloc(0);

  /** @internal */
  constructor(url: string, socket: Duplex) {
    this.url = url;
    this.#socket = socket;
    this.#incoming = socket[Symbol.asyncIterator]() as AsyncIterator<Buffer>;
    // The read or the write that an error ends reports it.
    socket.on("error", () => {});
  }

  sendText(text: string): Promise<void> {
    return this.#send(TEXT, Buffer.from(text));
  }

  /** Sends nothing if there is no data. Calls that overlap keep their order. */
  async sendBytes(data: string | Uint8Array): Promise<void> {
    const bytes = typeof data === "string" ? Buffer.from(data) : data;
    const sent = [];
    for (let start = 0; start < bytes.length; start += CHUNK) {
      sent.push(this.#send(BINARY, bytes.subarray(start, start + CHUNK)));
    }
    await Promise.all(sent);
  }

  sendEmpty(): Promise<void> {
    return this.#send(BINARY, Buffer.alloc(0));
  }

  async receive(): Promise<string | Uint8Array> {
    const parts: Buffer[] = [];
    let isText = false;
    for (;;) {
      const head = await this.#take(2);
      let length = head.readUInt8(1) & ~MASKED;
      if (length === SHORT) length = (await this.#take(2)).readUInt16BE();
      else if (length === LONG) length = Number((await this.#take(8)).readBigUInt64BE());
      const [opcode, payload] = [head.readUInt8(0) & 0xf, await this.#take(length)];
      if (opcode === CLOSE) throw this.#end();
      if (opcode === PING) this.#send(PONG, payload).catch(() => {});
      if (opcode > CLOSE) continue;
      isText ||= opcode === TEXT;
      parts.push(payload);
      if (head.readUInt8(0) & FINAL) {
        return isText ? Buffer.concat(parts).toString() : Buffer.concat(parts);
      }
    }
  }

  /** Hangs up, which also ends a read or a write that is waiting. */
  close(): void {
    this.#socket.destroy();
  }

  async #take(length: number): Promise<Buffer> {
    while (this.#unread.length < length) {
      const next = await this.#incoming.next().catch(() => undefined);
      if (!next || next.done) throw this.#end();
      this.#unread = Buffer.concat([this.#unread, next.value]);
    }
    const taken = this.#unread.subarray(0, length);
    this.#unread = this.#unread.subarray(length);
    return taken;
  }

  #send(opcode: number, payload: Uint8Array): Promise<void> {
    const { length } = payload;
    const extra = length < SHORT ? 0 : length <= 0xffff ? 2 : 8;
    const [frame, mask] = [Buffer.alloc(6 + extra + length), randomBytes(4)];
    frame[0] = FINAL | opcode;
    frame[1] = MASKED | (extra === 0 ? length : extra === 2 ? SHORT : LONG);
    if (extra === 2) frame.writeUInt16BE(length, 2);
    if (extra === 8) frame.writeBigUInt64BE(BigInt(length), 2);
    frame.set(mask, 2 + extra);
    for (let i = 0; i < length; i++) frame[6 + extra + i] = payload[i]! ^ mask[i & 3]!;
    return new Promise((resolve, reject) => {
      this.#socket.write(frame, (error) => (error ? reject(this.#end()) : resolve()));
    });
  }

  #end(): TransportError {
    this.close();
    return new TransportError(`the connection to ${this.url} has ended`);
  }
}
