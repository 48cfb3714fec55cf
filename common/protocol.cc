#include "common/protocol.h"

#include "common/text.h"

namespace gpuform {

std::string_view ProgramVersion() { return GPUFORM_VERSION; }

void AddFailure(v1::Report& report, const Status& error, std::string_view id) {
  report.set_state(v1::Report::FAILED);
  v1::Finding& finding = *report.add_findings();
  finding.set_id(IdOf(error).empty() ? std::string(id) : IdOf(error));
  finding.set_severity(v1::Finding::ERROR);
  finding.set_summary(Printable(MessageOf(error)));
  finding.set_fix(Printable(FixOf(error)));
}

}  // namespace gpuform
