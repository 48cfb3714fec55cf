add_library(controller_artifacts STATIC
  artifact_store.cc artifact_stores.cc http_store.cc s3_settings.cc s3_signing.cc s3_store.cc
  store_delivery.cc store_request.cc)
target_link_libraries(controller_artifacts PUBLIC controller_sources PRIVATE libcurl)
