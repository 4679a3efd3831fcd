// Installers print hundreds of lines that nobody needs while they succeed, so one line of progress stands in for them.
import { capture } from "./capture.js";

const ERASE_LINE = "\r\x1b[K";
const REDRAW_MS = 1000;

/**
 * Runs the commands in turn until one fails, and returns whether all succeeded. What they print is shown only after a
 * failure. `options` are those of `spawn`.
 */
export async function installQuietly(what, commands, options = {}) {
  const endProgress = showProgress(`Installing ${what}`);
  let transcript = "";
  for (const command of commands) {
    const { output, failure } = await capture(command, options);
    transcript += `$ ${command.join(" ")}\n${output}`;
    if (failure) {
      endProgress();
      console.error(`${transcript.trimEnd()}\nThe command ${failure}.`);
      return false;
    }
  }
  endProgress();
  return true;
}

/** A terminal gets a line that counts the seconds and is erased at the end. A log gets the line once. */
function showProgress(text) {
  const { stderr } = process;
  if (!stderr.isTTY || process.env.TERM === "dumb") {
    console.error(`${text}...`);
    return () => {};
  }
  const startedAt = performance.now();
  const draw = () => {
    const elapsed = `... ${Math.round((performance.now() - startedAt) / 1000)} s`;
    // A line that wraps cannot be erased.
    const room = Math.max(0, (stderr.columns || 80) - elapsed.length - 1);
    stderr.write(`${ERASE_LINE}${text.slice(0, room)}${elapsed}`);
  };
  draw();
  const timer = setInterval(draw, REDRAW_MS);
  return () => {
    clearInterval(timer);
    stderr.write(ERASE_LINE);
  };
}
