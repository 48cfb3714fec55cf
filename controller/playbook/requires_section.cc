// Reads the `requires` section of a stack: what a host must have already.
#include "common/cuda_releases.h"
#include "controller/playbook/scalars.h"
#include "controller/playbook/sections.h"

namespace gpuform::controller {
namespace {

// Returns the canonical form of the bound in a comparison such as ">=580". Empty if it is invalid.
using BoundNormalizer = std::string (*)(const std::string& sign, const std::string& bound);

std::string NormalizeCount(const std::string&, const std::string& bound) {
  const auto count = ParseWholeNumber(bound);
  return count ? std::to_string(*count) : "";
}

// No driver has the version 580.0, so that is branch 580 written by a tool as a decimal. After >
// and <= it is kept, since 580.1 is greater than 580.0 but not than the branch.
std::string NormalizeDriver(const std::string& sign, const std::string& bound) {
  const auto branch = ParseWholeNumber(bound);
  return branch && sign != ">" && sign != "<=" ? std::to_string(*branch) : bound;
}

// Returns 12.0 for each of sm_120, sm_120f, compute_120, 120 and 12.
std::string NormalizeCapability(const std::string& sign, const std::string& bound) {
  const auto capability = ParseCapability(bound.substr(bound.starts_with("compute_") ? 8 : 0));
  // A bound need not be a real GPU's capability, but an exact 120.0 is a mistake for 12.0.
  if (!capability) return sign.empty() && Version::Of(bound)[0] >= 30 ? "" : bound;
  // In a comparison, a bare major stays bare, so that <=12 accepts 12.1.
  const bool major = ParseNumber(bound) == *capability / 10 && !sign.empty();
  return major ? bound : CapabilityText(*capability);
}

// Reads a number or comma-separated comparisons, and returns them in canonical form.
std::string ReadConstraint(const Yaml& value, BoundNormalizer normalize, const char* example) {
  const std::string text = Join(Split(value.Text().value_or(""), " \t\n"), "");
  if (text.empty()) return "";
  Strings terms;
  int exact = 0;
  for (const std::string& term : Split(Lower(text), ",")) {
    const std::string sign = term.substr(0, term.find_first_not_of("<>=!"));
    const std::string bound = normalize(sign, term.substr(sign.size()));
    terms.push_back(bound.empty() ? "?" : sign + bound);
    exact += sign.empty() ? 1 : 0;
  }
  std::string constraint = Join(terms, ",");
  if (!Satisfies({}, constraint).has_value()) {
    value.AddError(Format("'{}' is not a number or a comparison, such as {}.", text, example));
  } else if (exact > 1) {
    value.AddError(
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
        ReadConstraint(gpus["compute_capability"], NormalizeCapability, "12.0 or \">=9.0\""));
  }
  wanted.set_gpu_count(ReadConstraint(count, NormalizeCount, "8 or \">=4\""));
  wanted.set_driver(ReadConstraint(fields["driver"], NormalizeDriver, "\">=580\""));
  if (wanted.ByteSizeLong() > 0) *stack.mutable_requirements() = wanted;
}

}  // namespace gpuform::controller
