// Turns an eval into the body of an async function that keeps its names and gives its last value.
"use strict";

// Node's own copy of the parser, since an image need have no packages.
const acorn = require("internal/deps/acorn/acorn/dist/acorn");

/** @param {string} source @param {boolean} allowReturnOutsideFunction */
function parse(source, allowReturnOutsideFunction) {
  const options = { ecmaVersion: "latest", allowAwaitOutsideFunction: true, allowHashBang: false };
  return acorn.parse(source, { ...options, allowReturnOutsideFunction }).body;
}

/** The first reading that parses. Like a REPL, it takes `{a: 1}` for an object, not a block. */
function read(source) {
  const readings = [
    [source, false],
    [source, true],
  ];
  if (/^\s*\{.*\}\s*$/s.test(source)) readings.unshift([`(${source})`, false]);
  let complaint;
  for (const [text, returns] of readings) {
    try {
      return { text, returns, statements: parse(text, returns) };
    } catch (error) {
      complaint = error.message;
    }
  }
  const hint = complaint.includes("sourceType") ? "; use require() or await import()" : "";
  throw new SyntaxError(complaint + hint);
}

/** @returns {string[]} The names that a declaration or a pattern binds. */
function bound(node) {
  switch (node?.type) {
    case "Identifier":
      return [node.name];
    case "VariableDeclaration":
      // `using` disposes of its value at the end of the eval, so there is nothing to keep.
      return node.kind.endsWith("using") ? [] : node.declarations.flatMap(({ id }) => bound(id));
    case "FunctionDeclaration":
    case "ClassDeclaration":
      return [node.id.name];
    case "ObjectPattern":
      return node.properties.flatMap((property) => bound(property.value ?? property));
    case "ArrayPattern":
      return node.elements.flatMap(bound);
    case "AssignmentPattern":
      return bound(node.left);
    case "RestElement":
      return bound(node.argument);
    default:
      return [];
  }
}

/**
 * Top-level declarations become assignments to globals, which the caller must define. Lines keep
 * their numbers.
 *
 * Code that has a `return` was written as a function, and expects to hide names, not to replace them.
 * So there, a declaration of one of `warmNames` stays local.
 *
 * @param {string} source
 * @param {Set<string>} [warmNames]
 * @returns {{body: string, names: string[]}}
 */
function rewrite(source, warmNames) {
  const { text, returns, statements } = read(source);
  const last = statements.findLast(({ type }) => type !== "EmptyStatement");
  const names = [];
  /** @type {[start: number, end: number, replacement: string][]} In order. */
  const edits = [];
  let hoisted = "";
  for (const node of statements) {
    const declared = bound(node);
    const { start, end } = node;
    if (node === last && node.type === "ExpressionStatement") {
      const stop = text[end - 1] === ";" ? end - 1 : end;
      edits.push([start, start, ";return ("], [stop, end, ");"]);
    }
    if (declared.length === 0 || (returns && declared.some((name) => warmNames?.has(name)))) continue;
    names.push(...declared);
    if (node.type === "FunctionDeclaration") {
      hoisted += `globalThis.${node.id.name} = ${node.id.name};`;
    } else if (node.type === "ClassDeclaration") {
      edits.push([start, start, `;${node.id.name} = `], [end, end, ";"]);
    } else {
      edits.push([start, start + node.kind.length, ";void ("]);
      for (const { init, end } of node.declarations) {
        if (!init && node.kind === "let") edits.push([end, end, " = undefined"]);
      }
      edits.push([node.declarations.at(-1).end, end, ");"]);
    }
  }
  // After "use strict", which has to come first.
  const first = statements.find((node) => !node.directive)?.start ?? 0;
  if (hoisted) edits.unshift([first, first, `;${hoisted}`]);

  let body = "";
  let at = 0;
  for (const [start, end, replacement] of edits) {
    body += text.slice(at, start) + replacement;
    at = end;
  }
  return { body: body + text.slice(at), names };
}

module.exports = { rewrite };
