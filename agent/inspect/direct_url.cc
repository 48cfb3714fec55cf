#include "agent/inspect/direct_url.h"

#include <nlohmann/json.hpp>

#include "common/folder.h"
#include "common/json_limits.h"
#include "common/percent_decode.h"
#include "common/url.h"

namespace gpuform::agent {
namespace {

constexpr std::string_view kFileScheme = "file://";

}  // namespace

DirectUrl ReadDirectUrl(const std::string& folder) {
  const auto text = ReadFile(folder + "/direct_url.json", 64 << 10);
  if (!text.ok() || !CheckJsonLimits(*text).ok()) return {};
  const auto record = nlohmann::json::parse(*text, nullptr, false);
  const auto given = record.find("url");
  const auto info = record.find("dir_info");
  const std::string url =
      given != record.end() && given->is_string() ? given->get<std::string>() : "";
  DirectUrl found = {.url = RedactUrl(url)};
  if (info == record.end() || !info->contains("editable") || (*info)["editable"] != true)
    return found;
  if (!url.starts_with(kFileScheme)) return {found.url, "an unknown folder"};
  // pip and uv escape the path, but not every installer does.
  const std::string path = url.substr(kFileScheme.size());
  found.checkout = IsFolder(path) ? path : PercentDecode(path);
  return found;
}

}  // namespace gpuform::agent
