#include "common/cuda_releases.h"
#include "controller/playbook/sections.h"
#include "controller/playbook/spelling.h"

namespace gpuform::controller {
namespace {

// Gives a bound its one spelling. Empty if it is wrong.
using Speller = std::string (*)(const std::string& sign, const std::string& bound);

std::string SpellCount(const std::string&, const std::string& bound) {
  const auto count = ParseWhole(bound);
  return count ? std::to_string(*count) : "";
}

// No driver is 580.0, so that is the branch as a tool writes a number. But 580.1 is more than it.
std::string SpellDriver(const std::string& sign, const std::string& bound) {
  const auto branch = ParseWhole(bound);
  return branch && sign != ">" && sign != "<=" ? std::to_string(*branch) : bound;
}

// 12.0 for each of sm_120, sm_120f, compute_120, 120 and 12.
std::string SpellCapability(const std::string& sign, const std::string& bound) {
  const auto capability = ParseCapability(bound.substr(bound.starts_with("compute_") ? 8 : 0));
  // A bound need not be one that a GPU has, but 120.0 is a slip.
  if (!capability) return sign.empty() && Version::Of(bound)[0] >= 30 ? "" : bound;
  // After a sign it compares only the major: <=12 takes 12.1.
  const bool major = ParseNumber(bound) == *capability / 10 && !sign.empty();
  return major ? bound : CapabilityText(*capability);
}

std::string ReadConstraint(const Yaml& value, Speller spell, const char* example) {
  const std::string text = Join(Split(value.Text().value_or(""), " \t\n"), "");
  if (text.empty()) return "";
  Strings terms;
  int exact = 0;
  for (const std::string& term : Split(Lower(text), ",")) {
    const std::string sign = term.substr(0, term.find_first_not_of("<>=!"));
    const std::string bound = spell(sign, term.substr(sign.size()));
    terms.push_back(bound.empty() ? "?" : sign + bound);
    exact += sign.empty() ? 1 : 0;
  }
  std::string constraint = Join(terms, ",");
  if (!Satisfies({}, constraint).has_value()) {
    value.Complain(Format("'{}' is not a number or a comparison, such as {}.", text, example));
  } else if (exact > 1) {
    value.Complain(
        Format("a comma means 'and', so no host can meet '{}'. Write {}.", text, example));
  }
  return constraint;
}

}  // namespace

void ReadRequirements(const Yaml& section, v1::Stack& stack) {
  const Fields fields = section.Keys({"gpus", "driver"});
  v1::Requirements wanted;
  Yaml count = fields["gpus"];
  if (!count.is_scalar()) {
    const Fields gpus = fields["gpus"].Keys({"count", "compute_capability"});
    count = gpus["count"];
    wanted.set_compute_capability(
        ReadConstraint(gpus["compute_capability"], SpellCapability, "12.0 or \">=9.0\""));
  }
  wanted.set_gpu_count(ReadConstraint(count, SpellCount, "8 or \">=4\""));
  wanted.set_driver(ReadConstraint(fields["driver"], SpellDriver, "\">=580\""));
  if (wanted.ByteSizeLong() > 0) *stack.mutable_requirements() = wanted;
}

}  // namespace gpuform::controller
