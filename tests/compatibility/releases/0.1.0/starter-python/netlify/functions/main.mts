// Written by `fedify-netlify export`. Edit the YAML, not this file.
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { setTimeout as wait } from "node:timers/promises";
import { type AsyncWorkloadConfig, asyncWorkloadFn, ErrorDoNotRetry, ErrorRetryAfterDelay } from "@netlify/async-workloads";

type Verdict = { verdict: "done" | "sleep" | "retry" | "dead-letter"; reason?: string; delayMs?: number };

// `fedify-netlify build` packs the handler and Pyodide into the project's root. The bundler moves
// that root, and keeps what is under it.
async function ask(call: string, timeoutMs: number): Promise<Verdict> {
  for (let folder = fileURLToPath(import.meta.url); folder !== dirname(folder); ) {
    folder = dirname(folder);
    const host = join(folder, ".fedify-netlify/pack/host.mjs");
    if (existsSync(host)) return (await import(pathToFileURL(host).href)).ask("main", call, timeoutMs);
  }
  throw new Error("The Python handler is not in this function. Run `fedify-netlify build` before each deploy, and list .fedify-netlify/pack/** under included_files in netlify.toml.");
}

export default asyncWorkloadFn(async ({ eventName, eventId, eventData, attempt, request, step }) => {
  const limitMs = parseInt(process.env.AWL_SERVERLESS_TIMEOUT ?? "") > 10 ? parseInt(process.env.AWL_SERVERLESS_TIMEOUT ?? "") * 1000 - 500 : 26500;
  const deadline = performance.now() + limitMs, timeoutMs = limitMs - 2500, host = globalThis as any;
  const deployContext: string | undefined = host.Netlify?.context?.deploy?.context || process.env.CONTEXT || undefined;
  if (deployContext && !["production", "dev"].includes(deployContext)) throw new ErrorDoNotRetry(`This queue does not run in ${deployContext}.`);
  const headers = Object.fromEntries([...request.headers].filter(([name]) => !/authorization|cookie/.test(name)));
  const eventChain = host._getAsyncAWLStorage?.().getStore()?.eventChain;
  const call = JSON.stringify({ eventName, eventId, eventData, attempt, headers, eventChain, deployContext, timeoutMs });
  const { verdict, reason = "", delayMs } = await ask(call, timeoutMs).catch((error): Verdict => {
    // An ordered event keeps its attempts: as a dead letter that nobody saw, it would block its key.
    if (!(eventData?.orderingKey != null)) throw error;
    console.error(error);
    return { verdict: "sleep" };
  });
  if (verdict === "dead-letter") throw new ErrorDoNotRetry(reason);
  if (verdict === "retry") throw delayMs ? new ErrorRetryAfterDelay({ message: reason, retryDelay: delayMs, forceDelayTime: true }) : new Error(reason);
  if (verdict === "sleep") {
    // Each sleep makes the event longer, so those with no delay of their own back off. They are
    // numbered, and one that this event has already slept returns at once.
    const sleep = async () => {
      if (delayMs) return step.sleep(crypto.randomUUID().slice(0, 13), delayMs);
      for (let round = 0; ; round++) {
        const sleeping = step.sleep(`wait-${round}`, Math.min(5000 * 2 ** round, 900000));
        if (await Promise.race([sleeping.then(() => false), wait(0, true)])) return sleeping;
      }
    };
    // A sleep holds the process for 10 s, which may trip the timeout and store a second copy.
    // So leave just before that, if step.run skips its callback: then the sleep is stored.
    const stored = wait(Math.max(0, deadline - performance.now() - 300), null, { ref: false }).then(() => step.run("stored", () => new Promise(() => {})));
    await Promise.race([sleep(), stored]);
  }
});

export const asyncWorkloadConfig: AsyncWorkloadConfig = {
  events: ["fedify:queue"],
  maxRetries: 6,
  backoffSchedule: (retry) => [30000, 120000, 600000, 3600000][Math.min(Math.max(retry, 1), 4) - 1]!,
  ...(process.env.CONTEXT && !["production", "dev"].includes(process.env.CONTEXT) ? { status: "disabled" as const } : {}),
};
