// The builders block for seconds, so they run in a process of their own.
import { buildImage } from "../../release/image.js";
import { buildArchive } from "../../release/program.js";

const [kind, output = ""] = process.argv.slice(2);
if (kind === "image") buildImage(output, ["amd64"]);
else buildArchive(output, "amd64");
