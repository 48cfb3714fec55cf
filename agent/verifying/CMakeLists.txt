add_library(agent_verifying STATIC
  baseline_records.cc blocking.cc evidence.cc gate.cc gate_rules.cc gpu_report.cc
  outside_drift.cc rehearsal.cc
  status.cc verifier.cc)
target_link_libraries(agent_verifying PUBLIC agent_planning)
