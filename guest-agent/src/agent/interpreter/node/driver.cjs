// The warm Node interpreter's side of the wire. ../session.rs has the other, and the format.
"use strict";

const Module = require("node:module");
const net = require("node:net");
const path = require("node:path");
const { inspect, types } = require("node:util");
const vm = require("node:vm");
const { reseed } = require("./random.cjs");
const { rewrite } = require("./rewrite.cjs");

// Evals share these globals, and may declare their own.
const { Buffer, JSON, clearTimeout, process, setTimeout } = globalThis;

/** The longest that a timer can wait. An eval that has more time is not timed here. */
const MAX_TIMER_MS = 2 ** 31 - 1;
const PRINTING = { depth: 8, maxArrayLength: null, maxStringLength: null, breakLength: Infinity };
const TIMED_OUT = { timed_out: "" };
/** Only a script can be given a timeout, so this one calls the eval's function. */
const ENTRY = Symbol.for("offshoot.eval");
const enter = new vm.Script('globalThis[Symbol.for("offshoot.eval")]()', { filename: __filename });
const GLOBAL_MODULES = [path.join(process.execPath, "../../lib"), "/usr/local/lib"].map((lib) =>
  path.join(lib, "node_modules"),
);

const channel = new net.Socket({ fd: Number(process.argv[2]) });
let evals = 0;
/** @type {Set<string> | undefined} The globals that there were at the end of the warm-up. */
let warmNames;

/** @param {Buffer} field */
function framed(field) {
  const length = Buffer.alloc(4);
  length.writeUInt32LE(field.length);
  return Buffer.concat([length, field]);
}

/** @param {Buffer} body */
function fieldsOf(body) {
  const fields = [];
  for (let at = 0, end; at < body.length; at = end) {
    end = at + 4 + body.readUInt32LE(at);
    fields.push(body.toString("utf8", at + 4, end));
  }
  return fields;
}

/** @param {string} request @param {Record<string, string | Buffer>} reply */
function send(request, reply) {
  const fields = [request, ...Object.entries(reply).flat()];
  channel.write(framed(Buffer.concat(fields.map((field) => framed(Buffer.from(field))))));
}

/** @param {string} wantsReseed @param {string[]} env */
function refresh(wantsReseed, ...env) {
  try {
    for (let at = 0; at < env.length; at += 2) process.env[env[at]] = env[at + 1];
    if (wantsReseed) reseed();
  } catch (error) {
    // No eval may run on generators that the siblings share.
    report(error);
    process.exit(70);
  }
}

/**
 * As a module in the working directory, so that `require` and `import()` look there.
 * @param {string} source
 * @returns {() => Promise<unknown>}
 */
function compile(source) {
  const { body, names } = rewrite(source, warmNames);
  const module = new Module(path.resolve(`<eval ${++evals}>`));
  module.filename = module.id;
  module.paths = [...Module._nodeModulePaths(process.cwd()), ...GLOBAL_MODULES];
  const run = module._compile(`return async () => {${body}\n}`, module.filename);
  for (const name of names) {
    const value = globalThis[name];
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }
  return run;
}

/** Refuses what `JSON.stringify` would silently turn into something else. */
function faithful(_key, value) {
  const lossy = [types.isMap, types.isSet, types.isRegExp, types.isNativeError, types.isPromise];
  const refused =
    typeof value === "object"
      ? lossy.some((is) => is(value)) || types.isAnyArrayBuffer(value)
      : ["function", "symbol"].includes(typeof value) ||
        (typeof value === "number" && !Number.isFinite(value));
  if (refused) throw new TypeError("it has no JSON form");
  return types.isTypedArray(value) ? Array.from(value) : value;
}

/** @param {unknown} value @returns {Record<string, string>} */
function describe(value) {
  if (value === undefined) return {};
  const result = inspect(value, PRINTING);
  try {
    const json = JSON.stringify(value, faithful);
    return json === undefined ? { result } : { result, value: json };
  } catch {
    return { result };
  }
}

/** Prints an error without the driver's frames, and gives its one-line form. */
function report(error) {
  const theirs = (frame) => (frame.includes(__dirname) || /\bnode:/.test(frame) ? "" : frame);
  try {
    process.stderr.write(inspect(error).replace(/\n +at .*[\d)]/g, theirs) + "\n");
    const isError = types.isNativeError(error) || error instanceof Error;
    return isError ? `${error.name}: ${error.message}` : `Uncaught ${inspect(error)}`;
  } catch {
    return "Uncaught a value that cannot be printed";
  }
}

/** @param {string} source @param {number} deadline In ms of the monotonic clock. */
async function run(source, deadline) {
  let timer;
  try {
    globalThis[ENTRY] = compile(source);
    const left = Math.max(1, deadline - Number(process.hrtime.bigint() / 1_000_000n));
    const timeout = left <= MAX_TIMER_MS ? left : undefined;
    const late = new Promise((resolve) => {
      if (timeout) timer = setTimeout(resolve, timeout, TIMED_OUT);
    });
    return await Promise.race([enter.runInThisContext({ timeout }).then(describe), late]);
  } catch (error) {
    return error?.code === "ERR_SCRIPT_EXECUTION_TIMEOUT" ? TIMED_OUT : { error: report(error) };
  } finally {
    clearTimeout(timer);
    warmNames ??= new Set(Object.getOwnPropertyNames(globalThis));
  }
}

/** @param {string} source @param {number} limit @param {number} deadline */
async function evaluate(source, limit, deadline) {
  const reply = {};
  for (const [name, text] of Object.entries(await run(source, deadline))) {
    const bytes = Buffer.from(text);
    if (bytes.length <= limit) reply[name] = bytes;
    else if (name !== "value") Object.assign(reply, { [name]: bytes.subarray(0, limit), truncated: "" });
  }
  return reply;
}

/** @param {string[]} message */
function answer([request, kind, ...fields]) {
  if (kind === "eval") {
    const [source, limit, deadline] = fields;
    evaluate(source, Number(limit), Number(deadline)).then((reply) => send(request, reply));
  } else {
    refresh(...fields);
    send(request, {});
  }
}

// What an eval printed has to be in the pipes before its reply leaves.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking(true);
// A stray callback's failure should not cost everyone their names.
process.on("uncaughtException", report).on("unhandledRejection", report);
// Workers and forked processes would inherit these.
process.execArgv.length = 0;
process.argv.length = 1;
// As in Node's own REPL, built-in modules need no `require`.
for (const name of Module.builtinModules.filter((name) => /^[a-z][a-z0-9_]*$/.test(name))) {
  const set = (value) => Object.defineProperty(globalThis, name, { value, writable: true });
  const lazy = { get: () => require(`node:${name}`), set, configurable: true };
  if (!(name in globalThis)) Object.defineProperty(globalThis, name, lazy);
}

let unparsed = Buffer.alloc(0);
channel.on("close", () => process.exit(0));
channel.on("data", (chunk) => {
  unparsed = Buffer.concat([unparsed, chunk]);
  while (unparsed.length >= 4 && unparsed.length >= 4 + unparsed.readUInt32LE()) {
    const body = unparsed.subarray(4, 4 + unparsed.readUInt32LE());
    unparsed = unparsed.subarray(4 + body.length);
    answer(fieldsOf(body));
  }
});
