add_library(controller_match STATIC
  compatibility.cc search.cc symbol_tables.cc wheel_symbols.cc)
target_link_libraries(controller_match PUBLIC controller_sources)
