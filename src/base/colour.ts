import { styleText } from "node:util";

/** Colours the text only where the stream is a terminal that shows colours. */
export function paint(
  colour: "green" | "yellow" | "red",
  text: string,
  stream: NodeJS.WriteStream = process.stdout,
): string {
  return stream.isTTY && stream.hasColors() ? styleText(colour, text) : text;
}
