add_library(agent_diagnose STATIC
  cache_faults.cc compile_probes.cc kernel_modules.cc compiler_needs.cc compilers.cc conclusion.cc driver_checks.cc examination.cc
  failed_checks.cc gpu_code_faults.cc gpu_faults.cc inventory.cc load_sieve.cc loads.cc
  missing_libraries.cc missing_symbols.cc finding_set.cc package_faults.cc package_names.cc
  python_faults.cc record_faults.cc service_answers.cc service_faults.cc serving.cc
  toolkit_faults.cc wrong_copies.cc)
target_link_libraries(agent_diagnose PUBLIC agent_inspect)
