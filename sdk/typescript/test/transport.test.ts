// Finding the daemon, waiting for it, and failing.

import assert from "node:assert/strict";
import { once } from "node:events";
import { type RequestListener, createServer } from "node:http";
import { type AddressInfo, connect } from "node:net";
import { test } from "node:test";
import { Controller, NoDaemonError, Sandbox, TransportError } from "offshoot-sandbox";
import { guest } from "./guest.js";

async function mock(listener: RequestListener) {
  const server = createServer(listener);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  const close = async () => {
    server.close();
    server.closeAllConnections();
  };
  return { port, baseUrl: `http://127.0.0.1:${port}`, [Symbol.asyncDispose]: close };
}

test("with no daemon, the error says how to start one", async (t) => {
  // The near end of a connection holds a port on which nothing listens.
  await using server = await mock(() => {});
  const holder = connect({ host: "127.0.0.1", port: server.port, localAddress: "127.0.0.1" });
  t.after(() => void holder.destroy());
  await once(holder.on("error", () => {}), "connect");

  for (const options of [{}, { fetch }]) {
    await assert.rejects(
      Sandbox.create({ ...options, baseUrl: `http://127.0.0.1:${holder.localPort}` }),
      (error) => error instanceof NoDaemonError && error.message.includes("`offshoot serve`"),
    );
  }
});

test("a spawn that gets no reply is not sent again", async () => {
  let requests = 0;
  await using server = await mock((request) => {
    requests++;
    request.socket.destroy();
  });

  await assert.rejects(Sandbox.create({ baseUrl: server.baseUrl }), TransportError);

  assert.equal(requests, 1);
});

test("a silent daemon is given up on", async () => {
  await using server = await mock(() => {});

  const hasty = new Controller({ baseUrl: server.baseUrl, timeoutMs: 50 });

  await assert.rejects(hasty.listSandboxes(), /did not answer in time/);
});

test("a call outlasts the controller's timeout", async () => {
  await using sandbox = await guest();
  const hasty = new Controller({ timeoutMs: 1 });

  assert.equal((await hasty.execCommand(sandbox.id, ["sleep", "0.1"])).exit_code, 0);
  const code = "import time; time.sleep(0.1)";
  assert.equal((await hasty.evalCode(sandbox.id, code, { timeoutSecs: 1e7 })).error, null);
});

test("a refusal has the status and the cause", async () => {
  const cause = "snapshot absent not found";
  for (const options of [{}, { fetch }]) {
    await assert.rejects(Sandbox.create({ ...options, snapshotTag: "absent" }), {
      name: "ControllerError",
      status: 404,
      cause,
      body: { error: cause },
    });
  }
  await assert.rejects(new Controller({ token: "wrong" }).version(), /invalid bearer token.*OFFSHOOT_TOKEN/);
  await assert.rejects(new Controller().getSandbox(".."), TypeError);
});

test("settings fall back in order", () => {
  const saved = process.env;
  const found = (env: Record<string, string>) => {
    process.env = { OFFSHOOT_HOME: "/nonexistent", ...env };
    const { baseUrl, token } = new Controller();
    process.env = saved;
    return [baseUrl, token];
  };
  const forkd = { FORKD_URL: "127.0.0.1:1/", FORKD_TOKEN: "old" };

  assert.deepEqual(found({}), ["http://127.0.0.1:8889", undefined]);
  assert.deepEqual(found(forkd), ["http://127.0.0.1:1", "old"]);
  assert.deepEqual(found({ ...forkd, OFFSHOOT_URL: "http://127.0.0.1:2", OFFSHOOT_TOKEN: "new" }), [
    "http://127.0.0.1:2",
    "new",
  ]);
});
