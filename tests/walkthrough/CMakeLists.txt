# Follows "Adding a resource" in docs/architecture.md to the letter: its one file is compiled as the
# page has it, with a copy of the table that has its one row.
set(page_file ${PROJECT_SOURCE_DIR}/docs/architecture.md)
set(table_file ${PROJECT_SOURCE_DIR}/agent/resources/resource_table.cc)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_file} ${table_file})
file(READ ${page_file} page)
file(READ ${table_file} table)

string(REGEX MATCH "```cpp\n(// agent/resources/persistence_mode.cc[^`]*)```" found "${page}")
set(example "${CMAKE_MATCH_1}")
string(REGEX MATCH "\n( *ROW\\(PersistenceMode\\)[^\n]*\n)" found "${page}")
string(REPLACE "  ROW(Baselines)" "${CMAKE_MATCH_1}  ROW(Baselines)" table "${table}")
file(CONFIGURE OUTPUT persistence_mode.cc CONTENT "@example@" @ONLY)
file(CONFIGURE OUTPUT resource_table.cc CONTENT "@table@" @ONLY)

unit_test_program(walkthrough_tests . agent_engine)
target_sources(walkthrough_tests PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR}/persistence_mode.cc ${CMAKE_CURRENT_BINARY_DIR}/resource_table.cc)
