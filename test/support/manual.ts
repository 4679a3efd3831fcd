// Gives the tests the manual's commands, so that they run as they are written.
import { readFileSync } from "node:fs";

/** A `sh` block is commands alone. In a `console` block they follow a dollar sign. */
function commandsIn(section: string) {
  return Array.from(section.matchAll(/^```(sh|console)\n(.*?)^```/gms)).flatMap(([, kind, text]) =>
    Array.from(text!.matchAll(kind === "sh" ? /^(.+)/gm : /^\$ (.+)/gm), ([, command]) => command!),
  );
}

export class ManualPage {
  private readonly sections: Map<string, string>;
  private readonly taken = new Set<string>();

  constructor(private readonly name: string) {
    const sections = readFileSync(`docs/${name}`, "utf8").split(/^#+ /m);
    this.sections = new Map(sections.map((text) => [text.split("\n")[0]!, text]));
  }

  /** `values` replace the placeholders, which are in capitals. */
  commands(heading: string, values: object = {}) {
    this.taken.add(heading);
    const fill = (word: string) => (values as Record<string, string>)[word] ?? word;
    return commandsIn(this.section(heading)).map((command) => command.replace(/\b[A-Z]+\b/g, fill));
  }

  yaml(heading: string) {
    return this.block(heading, "yaml");
  }

  block(heading: string, language: string) {
    return new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, "ms").exec(this.section(heading))![1]!;
  }

  /** Gives the headings whose commands no test has asked for. */
  untried() {
    return [...this.sections]
      .filter(([heading, text]) => !this.taken.has(heading) && commandsIn(text).length > 0)
      .map(([heading]) => heading);
  }

  private section(heading: string) {
    const text = this.sections.get(heading);
    if (!text) throw new Error(`docs/${this.name} has no heading "${heading}"`);
    return text;
  }
}
