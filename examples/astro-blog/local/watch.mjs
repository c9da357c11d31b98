// Stands in for Netlify's builds under `fedify-netlify dev`: it deploys whenever a post changes.
import { spawnSync } from "node:child_process";
import { watch } from "node:fs";
import { setTimeout as wait } from "node:timers/promises";

const run = (...command) => spawnSync(command[0], command.slice(1), { stdio: ["ignore", 2, 2] }).status === 0;

let changed = true;
watch("src/content/posts", () => (changed = true));
for (;; await wait(300)) {
  if (!changed) continue;
  changed = false;
  const deployed = run("npx", "--no", "--", "astro", "build", "--force", "--silent")
    && run("fedify-netlify", "schedules", "trigger", "deploy-succeeded");
  console.log(deployed ? `Deployed at ${process.env.URL}. Edit src/content/posts/ to deploy again.` : "The deploy failed.");
}
