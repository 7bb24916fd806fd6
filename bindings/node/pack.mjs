// Makes the npm packages, as tarballs in the folder OUT.
//
//   node bindings/node/pack.mjs OUT [BUILT]
//
// With BUILT, the folder in which cargo put the command and the addon, it makes the package for
// this machine's platform too.

import { execSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";

const FILES = {
  darwin: { command: "truetally", addon: "libtruetally_node.dylib" },
  linux: { command: "truetally", addon: "libtruetally_node.so" },
  win32: { command: "truetally.exe", addon: "truetally_node.dll" },
};

const here = path.dirname(fileURLToPath(import.meta.url));
const root = path.join(here, "../..");
const main = JSON.parse(fs.readFileSync(path.join(here, "package.json"), "utf8"));
const [out, built] = process.argv.slice(2);

/** Packs `manifest` with `files`, which maps each name in the package to its source. */
function pack(manifest, files) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "truetally-"));
  fs.writeFileSync(path.join(folder, "package.json"), JSON.stringify(manifest, null, 2));
  for (const [name, source] of Object.entries({ ...files, LICENSE: path.join(root, "LICENSE") })) {
    fs.cpSync(source, path.join(folder, name), { recursive: true });
  }
  const tarball = execSync("npm pack --silent", { cwd: folder, encoding: "utf8" }).trim();
  fs.cpSync(path.join(folder, tarball), path.join(out, tarball));
  fs.rmSync(folder, { recursive: true });
  console.log(path.join(out, tarball));
}

if (!out) {
  console.error("usage: node pack.mjs OUT [BUILT]");
  process.exit(2);
}
const [, version] = fs.readFileSync(path.join(root, "Cargo.toml"), "utf8").match(/^version = "(.*)"/m);
if ([main.version, ...Object.values(main.optionalDependencies)].some((its) => its !== version)) {
  console.error(`Every version in package.json must be ${version}, as in Cargo.toml.`);
  process.exit(1);
}

pack(main, {
  bin: path.join(here, "bin"),
  lib: path.join(here, "lib"),
  "README.md": path.join(root, "README.md"),
});
if (built) {
  const { platform, arch } = process;
  const { command, addon } = FILES[platform];
  const manifest = {
    name: `truetally-${platform}-${arch}`,
    version,
    description: `The truetally command and addon for ${platform} on ${arch}`,
    license: main.license,
    os: [platform],
    cpu: [arch],
    libc: platform === "linux" ? ["glibc"] : undefined,
  };
  pack(manifest, { [command]: path.join(built, command), "truetally.node": path.join(built, addon) });
}
