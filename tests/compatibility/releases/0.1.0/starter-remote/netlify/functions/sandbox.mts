// Written by `fedify-netlify export`. Edit the YAML, not this file.
import { createHmac, randomUUID } from "node:crypto";
import { setTimeout as wait } from "node:timers/promises";
import { type AsyncWorkloadConfig, asyncWorkloadFn, ErrorDoNotRetry, ErrorRetryAfterDelay } from "@netlify/async-workloads";

type Verdict = { verdict: "done" | "sleep" | "retry" | "dead-letter"; reason?: string; delayMs?: number };

// Signs the call as Standard Webhooks specifies.
async function ask(body: string, timeoutMs: number): Promise<Verdict> {
  const url = (process.env["WORKER_URL"]?.trim() || (() => { throw new Error("Set WORKER_URL for this site."); })()) + "/sandbox";
  const secret = (process.env.FEDIFY_NETLIFY_WORKER_SECRET ?? "").trim().replace(/^whsec_/, "");
  if (!secret || !URL.canParse(url)) throw new Error("Set FEDIFY_NETLIFY_WORKER_SECRET and the worker's URL for this site.");
  const isBase64 = secret.length % 4 === 0 && /^[A-Za-z0-9+/]*={0,2}$/.test(secret);
  const id = randomUUID(), timestamp = String(Math.floor(new Date().getTime() / 1000));
  const hmac = createHmac("sha256", Buffer.from(secret, isBase64 ? "base64" : "utf8")).update(`${id}.${timestamp}.${body}`);
  const headers = { "content-type": "application/json", "webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": `v1,${hmac.digest("base64")}` };
  const response = await fetch(url, { method: "POST", headers, body, redirect: "error", signal: AbortSignal.timeout(timeoutMs) });
  if (response.status === 413) return { verdict: "dead-letter", reason: "The event is too large for the worker." };
  if (!response.ok) throw new Error(`The worker answered ${response.status}: ${(await response.text()).slice(0, 200)}`);
  const answer = (await response.json()) as Verdict;
  if (!["done", "sleep", "retry", "dead-letter"].includes(answer?.verdict)) throw new Error("The worker's URL gave no verdict.");
  return answer;
}

export default asyncWorkloadFn(async ({ eventName, eventId, eventData, attempt, request, step }) => {
  const limitMs = parseInt(process.env.AWL_SERVERLESS_TIMEOUT ?? "") > 10 ? parseInt(process.env.AWL_SERVERLESS_TIMEOUT ?? "") * 1000 - 500 : 26500;
  const deadline = performance.now() + limitMs, timeoutMs = limitMs - 2500, host = globalThis as any;
  const deployContext: string | undefined = host.Netlify?.context?.deploy?.context || process.env.CONTEXT || undefined;
  if (deployContext && !["dev"].includes(deployContext)) throw new ErrorDoNotRetry(`This queue does not run in ${deployContext}.`);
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
  events: ["sandbox:queue"],
  maxRetries: 4,
  backoffSchedule: (retry) => [1000][Math.min(Math.max(retry, 1), 1) - 1]!,
  ...(process.env.CONTEXT && !["dev"].includes(process.env.CONTEXT) ? { status: "disabled" as const } : {}),
};
