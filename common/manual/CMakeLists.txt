add_library(common_manual STATIC completions.cc generate_command.cc man_page.cc)
# CLI11 is all templates: optimising it takes long and gains nothing.
target_compile_options(common_manual PRIVATE -O0)
target_link_libraries(common_manual PUBLIC common PRIVATE CLI11::CLI11)
