// A sandbox's policy, its connections, and secrets. Nothing here leaves the guest's link.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Controller, NotFoundError, Sandbox } from "offshoot-sandbox";
import { OFFLINE } from "./guest.js";

test("a policy changes, and a guest has only the placeholder of a secret", async () => {
  const controller = new Controller();
  const secret = await controller.setSecret("NODE_KEY", "sk-real", ["api.test:443"]);
  const options = { ...OFFLINE, network: { allow: ["refused.test"] }, secrets: ["NODE_KEY"] };
  await using sandbox = await Sandbox.create(options);

  await sandbox.setNetwork({ allow: ["other.test"] });
  const { stdout } = await sandbox.commands.run("getent hosts refused.test || echo $NODE_KEY");

  assert.equal(stdout, `${secret.placeholder}\n`);
  assert.deepEqual(sandbox.info.network.allow, ["other.test"]);
  const connections = await sandbox.connections();
  assert(connections.some(({ host, status }) => host === "refused.test" && status === "refused"));
  assert((await controller.listSecrets()).some(({ name }) => name === "NODE_KEY"));
  await controller.deleteSecret("NODE_KEY");
  await assert.rejects(Sandbox.create(options), NotFoundError);
});
