# Only libpq's header is used here. libpq.cc loads the library when it is needed.
find_path(LIBPQ_HEADERS libpq-fe.h PATH_SUFFIXES postgresql REQUIRED)

add_library(controller_records_key STATIC key.cc key_files.cc)
target_link_libraries(controller_records_key PUBLIC common)

add_library(controller_records STATIC
  file_leases.cc libpq.cc postgres.cc postgres_connection.cc schema.cc shared_leases.cc sql.cc)
target_include_directories(controller_records SYSTEM PUBLIC ${LIBPQ_HEADERS})
target_link_libraries(controller_records PUBLIC common_database controller_records_key PRIVATE ${CMAKE_DL_LIBS})
