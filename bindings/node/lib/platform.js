// The package that holds the command and the addon for this platform.

"use strict";

const path = require("node:path");

/**
 * The path of a file in that package.
 * @param {string} file
 */
exports.locate = (file) => {
  const name = `truetally-${process.platform}-${process.arch}`;
  try {
    return path.join(path.dirname(require.resolve(`${name}/package.json`)), file);
  } catch (cause) {
    const advice = "Install truetally with its optional dependencies, on Linux with glibc, macOS or Windows.";
    throw new Error(`The package ${name} is missing. ${advice}`, { cause });
  }
};
