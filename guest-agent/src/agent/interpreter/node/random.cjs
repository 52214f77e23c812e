// The generators of a Node process, which a child inherits with the rest of its memory.
"use strict";

const { randomFillSync, randomInt, randomUUID } = require("node:crypto");
const path = require("node:path");

/** How many results Node draws ahead, in lib/internal/crypto/random.js. */
const CACHED_UUIDS = 128;
const CACHED_INTS = 1024;

const openssl = { exports: {} };
process.dlopen(openssl, path.join(__dirname, "openssl.node"));

const state = new Int32Array(4);

/** Doty-Humphrey's sfc32. */
function next() {
  const sum = (state[0] + state[1] + state[3]++) | 0;
  state[0] = state[1] ^ (state[1] >>> 9);
  state[1] = state[2] + (state[2] << 3);
  state[2] = ((state[2] << 21) | (state[2] >>> 11)) + sum;
  return sum;
}

// V8's own cannot be seeded again. This is in place before any library can keep a reference to that.
Math.random = function random() {
  return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
};
randomFillSync(state);

function reseed() {
  if (openssl.exports.reseed() !== true) throw new Error("cannot reseed OpenSSL");
  for (let i = 0; i < CACHED_UUIDS; i++) randomUUID();
  for (let i = 0; i < CACHED_INTS; i++) randomInt(2);
  randomFillSync(state);
}

module.exports = { reseed };
