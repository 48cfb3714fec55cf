add_library(common_database STATIC database.cc)
target_link_libraries(common_database PUBLIC common PRIVATE static_sqlite)
