// Writes the shells' completions and the manual page from the command line's own definition.
import type { Command } from "commander";
import { createProgram } from "../src/cli/program.js";
import { SUMMARY } from "./build.js";

interface CommandWords {
  /** It is the command as typed, such as "kubemoor adopt node". */
  readonly path: string;
  readonly command: Command;
  readonly words: readonly string[];
  readonly flags: readonly string[];
}

function describe(command: Command = createProgram(), path: string = command.name()): CommandWords[] {
  const words = [
    ...command.commands.map((each) => each.name()),
    ...command.registeredArguments.flatMap((each) => each.argChoices ?? []),
  ];
  const flags = command
    .createHelp()
    .visibleOptions(command)
    .flatMap(({ long }) => long ?? []);
  return [
    { path, command, words, flags },
    ...command.commands.flatMap((each) => describe(each, `${path} ${each.name()}`)),
  ];
}

/** Gives each shell's file, by its path under /usr/share on Debian. A word that is no command or flag is completed as a file. */
export function completions(): Record<string, string> {
  // A longer path goes first, so that it matches before its parent.
  const all = describe().toReversed();
  const choose = (line: string): string => `  case "${line} " in
${all.map(({ path, words, flags }) => `    "${path} "*) names="${words.join(" ")}" flags="${flags.join(" ")}" ;;`).join("\n")}
  esac`;
  const bash = `_kubemoor() {
  local names flags current=\${COMP_WORDS[COMP_CWORD]}
${choose("kubemoor ${COMP_WORDS[*]:1:COMP_CWORD-1}")}
  [[ $current == -* ]] && names=$flags
  mapfile -t COMPREPLY < <(compgen -W "$names" -- "$current")
}
complete -o default -F _kubemoor kubemoor
`;
  const zsh = `#compdef kubemoor
  local names flags
${choose("kubemoor ${words[2,CURRENT-1]}")}
  [[ $PREFIX == -* ]] && names=$flags
  compadd -- \${=names} || _files
`;
  const fish = `function __kubemoor_words
  set -l names
  set -l flags
  set -l typed (commandline -opc)
  switch "kubemoor $typed[2..-1] "
${all.map(({ path, words, flags }) => `    case "${path} *"\n      set names ${words.join(" ")}\n      set flags ${flags.join(" ")}`).join("\n")}
  end
  string match -q -- "-*" (commandline -ct); and set names $flags
  string join \\n -- $names
end
complete -c kubemoor -a "(__kubemoor_words)"
`;
  return {
    "bash-completion/completions/kubemoor": bash,
    "zsh/vendor-completions/_kubemoor": zsh,
    "fish/vendor_completions.d/kubemoor.fish": fish,
  };
}

export function manualPage(version: string): string {
  const verbatim = (text: string): string =>
    text
      .replaceAll("\\", "\\e")
      .replaceAll("-", "\\-")
      .replace(/^(?=[.'])/gm, "\\&");
  const sections = describe().map(({ path, command }) => {
    const help = command.configureHelp({ helpWidth: 72, minWidthToWrap: 10 }).helpInformation();
    return `.SS ${verbatim(path)}\n.nf\n${verbatim(help)}.fi\n`;
  });
  return `.TH KUBEMOOR 1 "" "${version}"\n.SH NAME\nkubemoor \\- ${SUMMARY}\n.SH COMMANDS\n${sections.join("")}`;
}
