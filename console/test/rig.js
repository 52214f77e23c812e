// A daemon and a browser for the tests. scripts/test-console sets the variables.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

const { OFFSHOOT, OFFSHOOT_TEST_HOME, OFFSHOOT_TEST_BROWSER } = process.env;
const PATIENCE_MS = 180_000;
const run = promisify(execFile);

export class Rig {
  folder = mkdtempSync(`${tmpdir()}/console-`);
  home = `${this.folder}/home`;
  url = "http://127.0.0.1:0";
  /** What pages have thrown, and what they have tried against their policy. */
  faults = [];

  static async start() {
    assert(OFFSHOOT_TEST_HOME, "run these tests with scripts/test-console");
    const rig = new Rig();
    await run("cp", ["-a", "--reflink=auto", OFFSHOOT_TEST_HOME, rig.home]);
    // No name resolves, so the browser reaches only loopback.
    const args = ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
    [rig.browser] = await Promise.all([chromium.launch({ executablePath: OFFSHOOT_TEST_BROWSER, args }), rig.startDaemon()]);
    return rig;
  }

  get env() {
    return { ...process.env, OFFSHOOT_HOME: this.home, OFFSHOOT_URL: this.url };
  }

  async startDaemon() {
    this.daemon = spawn(OFFSHOOT, ["serve", "--bind", new URL(this.url).host], { env: this.env, stdio: ["ignore", "ignore", "pipe"] });
    const said = [];
    this.url = await new Promise((resolve, reject) => {
      this.daemon.once("exit", () => reject(new Error(said.join("\n"))));
      createInterface(this.daemon.stderr).on("line", (line) => {
        said.push(line);
        if (line.startsWith("Offshoot is listening on ")) resolve(line.split(" ").at(-1));
      });
    });
    this.token = readFileSync(`${this.home}/token`, "utf8").trim();
  }

  async stopDaemon() {
    if (this.daemon.exitCode === null) await Promise.all([once(this.daemon, "exit"), this.cli("stop")]);
  }

  async end() {
    await Promise.all([this.browser.close(), this.stopDaemon()]);
    rmSync(this.folder, { recursive: true });
    assert.deepEqual(this.faults, []);
  }

  async cli(...args) {
    return (await run(OFFSHOOT, args, { env: this.env })).stdout.trimEnd();
  }

  sh(id, script) {
    return this.cli("exec", id, "--timeout-secs=180", "--", "sh", "-ec", script);
  }

  /** It has no network, and no more than its own name server to ask. */
  spawn(...flags) {
    return this.cli("spawn", "--tag=python", "--allow=absent.test", ...flags);
  }

  /** A page in a browser profile of its own. By default it has followed a new link. */
  async open(url, options = {}) {
    const page = await this.browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("pageerror", (error) => this.faults.push(error.message));
    page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && this.faults.push(message.text()));
    page.on("request", (request) => /^(blob:)?http:\/\/127\.0\.0\.1:/.test(request.url()) || this.faults.push(request.url()));
    await page.goto(url ?? (await this.cli("ui")));
    return page;
  }
}

export function row(page, name) {
  return page.getByRole("treeitem").filter({ has: page.getByTitle(name, { exact: true }) });
}

export function button(scope, name) {
  return scope.getByRole("button", { name, exact: true });
}

export function sees(scope, text) {
  return scope.getByText(text).filter({ visible: true }).first().waitFor();
}
