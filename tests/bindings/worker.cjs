// Answers the calls of conformance.py with the Node binding.

const { createInterface } = require("node:readline");
const truetally = require("truetally");

const camelCase = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());

async function answer({ envelope, paths, options }) {
  try {
    if (envelope !== undefined) return truetally.steps(envelope);
    const renamed = Object.entries(options).map(([name, value]) => [camelCase(name), value]);
    return await truetally.sum(paths, Object.fromEntries(renamed));
  } catch (error) {
    if (!(error instanceof truetally.TruetallyError)) throw error;
    return { code: error.code, message: error.message };
  }
}

(async () => {
  for await (const line of createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await answer(JSON.parse(line))));
  }
})();
