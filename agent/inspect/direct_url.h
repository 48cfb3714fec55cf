// Where an installed package came from, if not from an index: its direct_url.json (PEP 610).
#pragma once

#include <string>

namespace gpuform::agent {

struct DirectUrl {
  // The source's URL, with secrets removed. Empty if the package has no direct_url.json.
  std::string url;
  // Set only for an editable install: the source folder as an absolute path, or a phrase for users
  // if the record does not give one.
  std::string checkout;
};

// `folder` is the package's .dist-info. A missing or malformed record gives an empty result.
DirectUrl ReadDirectUrl(const std::string& folder);

}  // namespace gpuform::agent
