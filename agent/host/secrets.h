// Hides secrets in a service's journal and answers before gpuform quotes them in a report.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>

#include "common/text.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::agent {

// Returns `text` without the credentials in its URLs, and without whatever follows a word such as
// "token" or "api_key".
std::string HideSecrets(const std::string& text);

// The values that one unit is given and that may be secrets. A service can print one after any word
// at all, so they are found by their own text. Use it from one thread.
class UnitSecrets {
 public:
  // Adds what only a survey of the unit can find.
  using Reader = std::function<void(UnitSecrets&)>;

  // With no unit, only the values that are added are known.
  explicit UnitSecrets(std::string unit, Reader read_more = {})
      : unit_(std::move(unit)), read_more_(std::move(read_more)) {}

  const std::string& unit() const { return unit_; }

  // Takes the value for a secret if the name suggests one, or if it is one long word and not a
  // path. Of a URL it takes the password and the query's values.
  void AddVariable(const std::string& name, const std::string& value);
  // Adds the values of flags such as --api-key.
  void AddArguments(const Strings& arguments);
  // Adds the process's variables. Those that a start script computed can be read only while it
  // runs.
  void AddProcess(uint32_t pid);
  // Adds the values in the request's query, and in its file of headers.
  void AddRequest(const v1::Service::Request& request);

  // Applies HideSecrets, and hides the added values too. The first call also reads the unit's
  // variables, its environment files, its start script and the files of its containers, and calls
  // `read_more`.
  std::string Hide(const std::string& text);

 private:
  void Add(std::string_view value);
  void AddLogin(const std::string& url);
  void AddAssignment(std::string_view line);
  void AddFile(const std::string& path, bool only_if_script);
  void AddCommand(const std::string& command);
  void AddContainerFiles(const std::string& command);
  void ReadUnit();

  std::string unit_;
  Reader read_more_;
  // Its working directory.
  std::string folder_;
  bool has_read_unit_ = false;
  std::set<std::string> values_;
};

}  // namespace gpuform::agent
