// Runs a WASI program on the current folder, as `wasmtime --dir=.` does: node wasi.mjs PROGRAM ARGUMENT...

import { readFileSync } from "node:fs";
import { setFlagsFromString } from "node:v8";
import { WASI } from "node:wasi";

// Node.js 20 crashes if it collects garbage within one of those calls, as it does for a program that reads much.
setFlagsFromString("--no-turbo-fast-api-calls");

const args = process.argv.slice(2);
const wasi = new WASI({ version: "preview1", args, preopens: { ".": "." } });
const { instance } = await WebAssembly.instantiate(readFileSync(args[0]), wasi.getImportObject());
process.exitCode = wasi.start(instance);
