// What the engine's calls share: reading the records, and making reports of verdicts and errors.
#pragma once

#include "agent/engine/store.h"
#include "agent/engine/verifier.h"

namespace gpuform::agent {

// Runs `body`, which loads the records, and turns its error into a report.
v1::Report Reporting(v1::Report::Outcome on_error,
                     const std::function<StatusOr<v1::Report>(Records&)>& body);

// Loads the records of a node that is at rest.
Status ReadAtRest(const Layout& layout, Records& records);
Error Interrupted(const stored::Journal& journal);

// Sets the generation and the playbook.
void Identify(const Records& records, v1::Report& report);
v1::Report Judge(const Draft& draft, const Verdict& verdict);
// Evidence only saves time, so failing to keep it fails nothing.
void Remember(const Layout& layout, const Draft& draft, const Verdict& verdict);

}  // namespace gpuform::agent
