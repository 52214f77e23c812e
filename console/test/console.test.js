import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, afterEach, before, test } from "node:test";
import { Rig, button, row, sees } from "./rig.js";

const HTML = "<img src=x onerror=alert(1)><b>bold";
let rig;
before(async () => (rig = await Rig.start()));
after(() => rig.end());
afterEach(async () => {
  await Promise.all(rig.browser.contexts().map((context) => context.close()));
  await rig.cli("kill", "--all");
});

const mouse = { press: (_, target) => target.click(), tab: (page, name) => page.getByRole("tab", { name }).click(), select: (page, name) => row(page, name).click() };

/** Presses a key until the condition holds, which shows that it can be reached by that key. */
async function reach(page, key, holds) {
  for (let presses = 0; !(await holds()); presses++) {
    assert(presses < 80, `${key} does not lead there`);
    await page.keyboard.press(key);
  }
}

const hasFocus = (target) => () => target.evaluate((element) => element.matches(":focus"));

const keyboard = {
  async press(page, target) {
    await reach(page, "Shift+Tab", hasFocus(target));
    await page.keyboard.press((await target.getAttribute("type")) === "file" ? "Space" : "Enter");
  },
  async tab(page, name) {
    await reach(page, "Shift+Tab", hasFocus(page.getByRole("tab", { selected: true })));
    await reach(page, "ArrowLeft", hasFocus(page.getByRole("tab").first()));
    await reach(page, "ArrowRight", hasFocus(page.getByRole("tab", { name })));
    await page.keyboard.press("Enter");
  },
  async select(page, name) {
    await reach(page, "Shift+Tab", hasFocus(page.getByRole("tree")));
    await page.keyboard.press("Home");
    await reach(page, "ArrowDown", async () => (await row(page, name).getAttribute("aria-selected")) === "true");
  },
};

for (const [hands, { press, tab, select }] of Object.entries({ mouse, keyboard })) {
  test(`each job can be done by ${hands}`, async () => {
    const [source, page] = [await rig.spawn(`--label=note=${HTML}`), await rig.open()];
    const [dialog, sheet] = [page.getByRole("dialog"), page.getByRole("tabpanel")];
    const act = async (name, typed = "") => {
      await press(page, button(page, name));
      await dialog.waitFor();
      await page.keyboard.type(typed);
      await press(page, button(dialog, name));
      await dialog.waitFor({ state: "detached" });
    };
    const type = async (field, text, last) => {
      await (press === mouse.press ? field.click() : reach(page, "Shift+Tab", hasFocus(field)));
      await page.keyboard.press("Control+a");
      await page.keyboard.insertText(text);
      await page.keyboard.press(last);
    };
    const isText = async () => assert.equal(await page.locator("main img, main b").count(), 0);

    await select(page, source);
    await sees(sheet, `note=${HTML}`);
    await tab(page, "Run");
    await type(page.getByLabel("Code"), `open('/tmp/notes', 'w').write('one\\ntwo\\n'); print('${HTML}'.upper()); 6 * 7`, "Control+Enter");
    await sees(sheet, `${HTML.toUpperCase()}\n42`);
    await isText();
    await act("Branch", hands);
    await act("Fork", "2");
    await row(page, hands).waitFor();
    const [one, other] = JSON.parse(await rig.cli("ls", "--json")).filter((it) => it.parent_id === source).map((it) => it.id);
    assert.equal(await row(page, one).getAttribute("aria-level"), "3");

    await select(page, one);
    await sees(sheet, /^\d[\d.]* m?s$/);
    await tab(page, "Terminal");
    await sees(sheet, `root@${one}`);
    await page.keyboard.type(`cd /tmp; echo '${HTML}' | tee -a notes >/dev/console; touch '${HTML}'; getent hosts refused.test; echo done-$((6 * 7))\n`);
    await sees(sheet, "done-42");
    await tab(page, "Logs");
    await sees(sheet, HTML);
    await tab(page, "Connections");
    await sheet.getByRole("row", { name: /refused.test.*refused/ }).first().waitFor();

    await tab(page, "Files");
    await button(sheet, "tmp/").waitFor();
    await type(page.getByLabel("Path", { exact: true }), "/tmp", "Enter");
    await button(sheet, HTML).waitFor();
    const [chooser] = await Promise.all([page.waitForEvent("filechooser"), press(page, press === mouse.press ? sheet.getByText("Upload") : page.getByLabel("Upload"))]);
    await chooser.setFiles({ name: "é & ü.bin", mimeType: "text/html", buffer: Buffer.from([0, 255, 10]) });
    await press(page, button(sheet, "é & ü.bin"));
    await sees(sheet, "It has 3 B");
    const [download] = await Promise.all([page.waitForEvent("download"), press(page, button(sheet, "Download"))]);
    assert.deepEqual([download.suggestedFilename(), [...readFileSync(await download.path())]], ["é & ü.bin", [0, 255, 10]]);

    await rig.sh(other, "echo other >>/tmp/notes");
    await tab(page, "Changes");
    await type(page.getByLabel("Compare with"), other, "Enter");
    await press(page, button(sheet, "/tmp/notes"));
    const changed = page.getByRole("table", { name: "Changes to /tmp/notes" }).getByRole("row").last();
    await sees(changed, "other");
    assert.deepEqual(await changed.getByRole("cell").allTextContents(), ["3", "other", "3", HTML]);
    await press(page, button(page, "Merge"));
    await sees(dialog, "1 path in ways that do not combine");
    await page.keyboard.press("ArrowUp");
    await sees(dialog, `/tmp/${HTML}`);
    await isText();
    await press(page, button(dialog, "Merge"));
    await sees(sheet, `Merged 3 changes into ${source}`);
    assert.equal(await rig.sh(source, "cat /tmp/notes"), `one\ntwo\n${HTML}`);

    await select(page, source);
    await act("Roll back");
    assert.equal(await rig.sh(source, "cat /tmp/notes"), "one\ntwo");
    await press(page, button(page, "Suspend"));
    await sees(row(page, source), "suspended");
    await press(page, button(page, "Resume"));
    await button(page, "Suspend").waitFor();
    await act("Kill");
    await row(page, source).waitFor({ state: "detached" });
    await select(page, hands);
    await act("Spawn");
    await sees(sheet, hands);
    await select(page, hands);
    await act("Delete");
    await row(page, hands).waitFor({ state: "detached" });
  });
}

test("a link signs in once, and a tenant's key shows only its own until it is revoked", async () => {
  const link = await rig.cli("ui");
  const first = await rig.open(link);
  await row(first, "python").waitFor();
  assert.equal(first.url(), `${rig.url}/ui/`);
  const page = await rig.open(link);
  await sees(page, "The link has been used");

  await rig.cli("tenant", "create", "amber");
  const key = JSON.parse(await rig.cli("--json", "tenant", "key", "amber"));
  for (const [typed, shown] of [["wrong", "Invalid bearer token"], [` ${key.token} `, "Start with a snapshot"]]) {
    await page.getByLabel("Key").fill(typed);
    await page.keyboard.press("Enter");
    await sees(page, shown);
  }
  assert(!(await page.evaluate("JSON.stringify(sessionStorage)")).includes(key.token));
  await rig.cli("tenant", "revoke", "amber", key.id);
  await sees(page, "Your sign-in has expired");
});

test("a sign-in that expires leads back to the form", async () => {
  const page = await rig.open("about:blank");
  await page.route("**/v1/sign-ins", (route) => route.continue({ postData: '{"ttl_secs": 1}' }));
  await page.goto(await rig.cli("ui"));

  await sees(page, "Your sign-in has expired");
  await page.getByLabel("Key").waitFor();
});

test("a foreign page cannot drive the daemon, even with a sign-in", async () => {
  const id = await rig.spawn();
  const headers = { authorization: `Bearer ${rig.token}`, "content-type": "application/json" };
  const asked = await fetch(`${rig.url}/v1/sign-ins`, { method: "POST", headers, body: "{}" });
  const { token } = await asked.json();
  const server = createServer((_, reply) => reply.end("<!doctype html>")).listen(0, "127.0.0.1");
  await once(server, "listening");
  const page = await rig.open(`http://127.0.0.1:${server.address().port}`);
  server.close();

  const outcomes = await page.evaluate(
    ([sandbox, token]) => {
      const socket = new WebSocket(`${sandbox.replace("http", "ws")}/exec`, ["offshoot", token]);
      const opened = new Promise((resolve, reject) => Object.assign(socket, { onopen: resolve, onerror: reject }));
      return Promise.allSettled([opened, fetch(sandbox, { method: "DELETE", headers: { authorization: `Bearer ${token}` } })]);
    },
    [`${rig.url}/v1/sandboxes/${id}`, token],
  );

  assert.deepEqual(outcomes.map(({ status }) => status), ["rejected", "rejected"]);
  assert.equal(await rig.sh(id, "echo alive"), "alive");
  assert.match((await fetch(`${rig.url}/ui/`)).headers.get("content-security-policy"), /^default-src 'none'.*frame-ancestors 'none'/);
});

test("the page outlasts a daemon that restarts, and tells a user who has no snapshot what to do", async () => {
  const page = await rig.open();
  await row(page, "python").waitFor();

  await rig.stopDaemon();
  await sees(page, "The daemon does not answer");
  await rig.startDaemon();
  await rig.cli("rmi", "python");

  await sees(page, "offshoot build python-numpy");
  assert.equal(await page.getByRole("alert").count(), 0);
});
