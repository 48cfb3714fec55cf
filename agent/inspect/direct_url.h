// Where an installed package came from, if not from an index: its direct_url.json (PEP 610).
#pragma once

#include <string>

namespace gpuform::agent {

struct DirectUrl {
  // Without any secret. Empty if there is no such record.
  std::string url;
  // For an editable install: its folder, or words that say that it is not known.
  std::string checkout;
};

// `folder` is the package's .dist-info.
DirectUrl ReadDirectUrl(const std::string& folder);

}  // namespace gpuform::agent
