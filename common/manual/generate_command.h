// `PROGRAM generate man|bash|zsh`, which prints the man page or a completion script for packaging.
#pragma once

namespace CLI {
class App;
}

namespace gpuform {

// Adds `generate` to `program` as a hidden command. Like --help, it prints and then ends the parse
// with CLI::Success.
void DeclareGenerate(CLI::App& program);

}  // namespace gpuform
