add_library(agent_doctor STATIC
  description.cc doctor.cc gpu_probes.cc jobs.cc readiness.cc toolkit_diagnosis.cc trial_cache.cc
  trials.cc)
target_link_libraries(agent_doctor PUBLIC agent_diagnose)
