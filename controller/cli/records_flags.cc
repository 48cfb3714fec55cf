// The flags of `gpuform records`.
#include "controller/cli/command_line.h"
#include "controller/cli/commands.h"

namespace gpuform::controller {

void CommandLine::DeclareRecords() {
  CLI::App& records =
      *app_.add_subcommand("records", "Look after the rollouts and history that are stored")
           ->require_subcommand(1);
  AddCommand(records, "show", "Say where the records are, and whether they can be used",
             RunRecordsShow);
  AddCommand(records, "import", "Copy a state folder's records into $GPUFORM_DATABASE",
             RunRecordsImport)
      .add_option("FOLDER", options_.records.folder, "The state folder, if not this controller's");
  CLI::App& keep = AddCommand(records, "keep", "Set how long the history is kept", RunRecordsKeep);
  keep.add_option("TIME", options_.records.keep, "Days, such as 90d, or `forever`")->required();
  AddYesFlag(keep);
}

}  // namespace gpuform::controller
