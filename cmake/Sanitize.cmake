# The presets "address" and "thread" set this; tools/sanitize builds and runs them.
set(SANITIZE "" CACHE STRING "What to give -fsanitize=")
if(SANITIZE)
  add_library(sanitizer_options OBJECT tests/sanitizer_options.c)
  add_compile_options(-fsanitize=${SANITIZE} -fno-sanitize-recover=all)
  # Static, since lab nodes lack the runtimes.
  add_link_options(-fsanitize=${SANITIZE} -static-libasan -static-libubsan -static-libtsan)
  link_libraries($<TARGET_OBJECTS:sanitizer_options>)
endif()
