add_library(controller_progress STATIC parallel.cc progress.cc)
target_link_libraries(controller_progress PUBLIC common)
