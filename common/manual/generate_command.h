// `PROGRAM generate man|bash|zsh`, with which an installation makes those files.
#pragma once

namespace CLI {
class App;
}

namespace gpuform {

// Adds it as a hidden command. Like --help, it prints and then ends the parse with CLI::Success.
void DeclareGenerate(CLI::App& program);

}  // namespace gpuform
