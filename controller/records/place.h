// Where the controller keeps its records: rollouts, history and what `serve` has seen. Plain data.
#pragma once

#include <string>

namespace gpuform::controller {

struct RecordsPlace {
  // Whether they are in a database that several operators use, and not in the state folder.
  bool shared() const { return !url.empty(); }

  // The state folder. It holds the records, or else the key that seals the database's secrets.
  std::string folder;
  // libpq's URL or connection string. It may hold a password, so it is never shown.
  std::string url;
};

}  // namespace gpuform::controller
