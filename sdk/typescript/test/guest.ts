// The tests need the daemon and the snapshot that scripts/test-sdks provides.

import assert from "node:assert/strict";
import { Sandbox, type SandboxOptions } from "offshoot-sandbox";

assert(process.env.OFFSHOOT_URL, "run these tests with scripts/test-sdks");

export const OFFLINE = { snapshotTag: "python", network: { egress: "none" } } satisfies SandboxOptions;

export function guest(): Promise<Sandbox> {
  return Sandbox.create(OFFLINE);
}

export async function collect(chunks: AsyncIterable<Uint8Array>): Promise<Buffer> {
  const all = [];
  for await (const chunk of chunks) all.push(chunk);
  return Buffer.concat(all);
}
