// Bundles a project's functions with Netlify's own bundler, into one zip file or folder each.
import { join } from "node:path";
import { zipFunctions } from "@netlify/zip-it-and-ship-it";

const [project, destination, archiveFormat] = process.argv.slice(2);
const manifest = join(destination, "manifest.json");
const options = { basePath: project, repositoryRoot: project, archiveFormat, manifest };
await zipFunctions(join(project, "netlify", "functions"), destination, options);
