add_library(agent_diagnose STATIC
  bridge_faults.cc cache_faults.cc compile_probes.cc driver_checks.cc failed_checks.cc
  final_report.cc finding_set.cc gpu_code_faults.cc gpu_faults.cc inventory.cc jit_compilers.cc
  jit_needs.cc kernel_modules.cc load_faults.cc load_filter.cc missing_libraries.cc
  missing_symbols.cc package_faults.cc package_names.cc python_faults.cc record_faults.cc
  service_faults.cc service_health.cc serving.cc subject_faults.cc toolkit_faults.cc
  wrong_copies.cc host_faults.cc observed_loads.cc requirement_faults.cc trial_faults.cc
  trial_plan.cc trial_verdicts.cc unmet_requirements.cc native_faults.cc load_order.cc
  hidden_modules.cc unit_faults.cc
  driver_faults.cc gpu_losses.cc gpu_setting_faults.cc xid_faults.cc
  cdi_faults.cc container_faults.cc)
target_link_libraries(agent_diagnose PUBLIC agent_inspect)
