import assert from "node:assert/strict";
import { test } from "node:test";
import { MergeConflictError, Sandbox } from "offshoot-sandbox";
import { guest } from "./guest.js";

async function forksOf(source: Sandbox): Promise<string[]> {
  return (await Sandbox.list()).filter(({ info }) => info.parent_id === source.id).map(({ id }) => id);
}

test("the best fork is kept, compared and merged", async () => {
  await using source = await guest();
  const winner = await source.bestOf(3, async (fork, index) => {
    await fork.files.write("/w/answer", `${index}\n`);
    return [NaN, -2, null][index];
  });
  await using fork = winner!.sandbox;

  assert.deepEqual([winner!.index, await forksOf(source)], [1, [fork.id]]);
  assert.deepEqual(await fork.diff({ path: "/w/answer" }), [{ path: "/w/answer", change: "added", is_dir: false }]);
  assert.match(Buffer.from(await fork.patch({ against: source })).toString(), /\+\+\+ b\/w\/answer\n.*\n\+1\n$/);
  await source.files.write("/w/answer", "mine\n");
  const conflict = await source.merge(fork, { dryRun: true }).catch((error) => error);
  assert(conflict instanceof MergeConflictError);
  assert.deepEqual(conflict.conflicts, ["/w/answer"]);
});

test("a best-of-N that throws or is aborted leaves no fork", async () => {
  await using source = await guest();
  const hang = () => new Promise<number>(() => {});

  await assert.rejects(source.bestOf(2, (_, index) => (index ? assert.fail("broken") : hang())), /broken/);
  assert.deepEqual(await forksOf(source), []);

  for (const early of [true, false]) {
    const cancel = new AbortController();
    const running = source.bestOf(2, () => (cancel.abort(), hang()), { signal: cancel.signal });
    if (early) cancel.abort();
    await assert.rejects(running, { name: "AbortError" });
    assert.deepEqual(await forksOf(source), []);
  }
});
