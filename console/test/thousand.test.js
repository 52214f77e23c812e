import assert from "node:assert/strict";
import { test } from "node:test";
import { Rig, button, row, sees } from "./rig.js";

test("the tree has 1,000 sandboxes, and only what can be seen is in the page", async (context) => {
  const rig = await Rig.start();
  context.after(() => rig.end());
  const page = await rig.open();
  // Suspended ones need no memory.
  const all = [];
  while (all.length < 1000) {
    const source = await rig.spawn(`--label=batch=${all.length / 50}`);
    const batch = [source, ...(await rig.cli("fork", source, "-n", "49")).split("\n")];
    await rig.cli("suspend", ...batch);
    all.push(...batch);
  }
  await sees(page.locator(".totals"), "1,000");

  await page.getByRole("tree").press("End");
  assert.equal(await row(page, all.at(-1)).getAttribute("aria-selected"), "true");
  assert((await page.getByRole("treeitem").count()) < 100);
  await page.keyboard.press("ArrowLeft");
  await page.keyboard.press("ArrowLeft");
  await row(page, all.at(-1)).waitFor({ state: "detached" });
  await page.getByLabel("Filter").fill(all[555]);
  await row(page, all[555]).click();
  assert.equal(await page.getByRole("treeitem").count(), 3);
  await button(page, "Resume").click();
  await sees(page.getByRole("region"), "running");
});
