// Bundles the console into built/files, where the program's own build finds it.

import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { build } from "esbuild";

const read = (path) => readFileSync(new URL(path, import.meta.url));
const { outputFiles } = await build({
  entryPoints: { console: "src/main.tsx", style: "src/style.css" },
  outdir: "built/files",
  bundle: true,
  minify: true,
  format: "esm",
  write: false,
});
const licences = Object.keys(JSON.parse(read("package.json")).dependencies).map(
  (name) => `${name}\n\n${read(`node_modules/${name}/LICENSE`)}`,
);
const files = [
  ...outputFiles.map(({ path, contents }) => [basename(path), Buffer.from(contents)]),
  ...["index.html", "icon.svg"].map((name) => [name, read(`src/${name}`)]),
  ["licences.txt", Buffer.from(licences.join("\n\n"))],
];

mkdirSync("built/files", { recursive: true });
for (const [name, contents] of files) {
  // Cargo builds the program again for any file that is written.
  const path = `built/files/${name}`;
  if (!existsSync(path) || !read(path).equals(contents)) writeFileSync(path, contents);
}
