// Loaded before the executable, to list the environment variables that it looks up by name.
import { appendFileSync } from "node:fs";

const file = process.env.VARIABLE_TRACE;
const seen = new Set();

process.env = new Proxy(process.env, {
  get(env, name) {
    if (typeof name === "string" && !seen.has(name)) {
      seen.add(name);
      appendFileSync(file, `${process.argv[2]} ${name}\n`);
    }
    return env[name];
  },
});
