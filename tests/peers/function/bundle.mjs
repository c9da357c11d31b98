// Bundles a project's functions with Netlify's own bundler, into one zip file each.
import { join } from "node:path";
import { zipFunctions } from "@netlify/zip-it-and-ship-it";

const [project, destination] = process.argv.slice(2);
const options = { basePath: project, repositoryRoot: project };
await zipFunctions(join(project, "netlify", "functions"), destination, options);
