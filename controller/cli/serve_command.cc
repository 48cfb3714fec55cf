// `gpuform serve`.
#include <nlohmann/json.hpp>

#include "controller/cli/commands.h"
#include "controller/cli/rollout_view.h"
#include "controller/operations/serve.h"

namespace gpuform::controller {

StatusOr<int> RunServe(const Options& options, Console& console) {
  const auto print_url = [&](const std::string& url, size_t hosts) {
    console.Print(Format("watching {} at {}\n", Count(hosts, "host"), url),
                  {{"url", url}, {"watching", hosts}});
  };
  RETURN_IF_ERROR(
      ServeFleet(options, console, {.render_rollout = RolloutJsonText, .on_ready = print_url}));
  return 0;
}

}  // namespace gpuform::controller
