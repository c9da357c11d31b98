// Gives each invocation a new copy of the bundled function, and so a Python that has just started.
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { promisify } from "node:util";

const { COLD_BUNDLE, COLD_MAIN } = process.env;
export const { asyncWorkloadConfig } = await import(join(COLD_BUNDLE, COLD_MAIN));

export default async function (...invocation) {
  const copy = join(import.meta.dirname, randomUUID());
  await promisify(execFile)("cp", ["-al", COLD_BUNDLE, copy]);
  return (await import(join(copy, COLD_MAIN))).default(...invocation);
}
