// Keeps secrets out of what a service says, before gpuform quotes it.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "gpuform/v1/stack.pb.h"

namespace gpuform::agent {

// Text with whatever follows a word such as "token" or "api_key" hidden, and URLs' credentials.
std::string HideSecrets(const std::string& text);

// The values that one unit is given and that may be secrets. A service can print one after any word
// at all, so they are found by their text. For one thread.
class UnitSecrets {
 public:
  explicit UnitSecrets(std::string unit) : unit_(std::move(unit)) {}

  const std::string& unit() const { return unit_; }

  // Counts it if its name suggests a secret, if it is a URL with a login, or if it is one long word
  // and no path.
  void AddVariable(const std::string& name, const std::string& value);
  // What its start script has computed can be read only while it lives.
  void AddProcess(uint32_t pid);
  // Its query, and the values in its file of headers.
  void AddRequest(const v1::Service::Request& request);

  // HideSecrets, and these values too. The first call reads the unit's variables, its files of
  // them and its start script.
  std::string Hide(const std::string& text);

 private:
  void Add(std::string_view value);
  void AddLogin(const std::string& url);
  void AddAssignment(std::string_view line);
  void AddFile(const std::string& path, bool only_script);
  void ReadUnit();

  std::string unit_;
  bool has_read_unit_ = false;
  std::set<std::string> values_;
};

}  // namespace gpuform::agent
