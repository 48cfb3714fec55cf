// PostgreSQL's client library. It is loaded when first needed, so that the controller starts on a
// machine that lacks it.
#pragma once

#include <libpq-fe.h>

#include "common/status.h"

// clang-format off
#define GPUFORM_LIBPQ_FUNCTIONS(ROW) \
  ROW(PQclear) ROW(PQconnectdbParams) ROW(PQconninfoFree) ROW(PQconninfoParse) ROW(PQconsumeInput) \
  ROW(PQdb) ROW(PQerrorMessage) ROW(PQfinish) ROW(PQflush) ROW(PQftype) ROW(PQgetlength) \
  ROW(PQgetResult) ROW(PQgetvalue) ROW(PQhost) ROW(PQisBusy) ROW(PQnfields) ROW(PQntuples) \
  ROW(PQpingParams) ROW(PQport) ROW(PQresultErrorField) ROW(PQresultStatus) ROW(PQsendQuery) \
  ROW(PQsendQueryParams) ROW(PQsetnonblocking) ROW(PQsetNoticeProcessor) ROW(PQsocket) \
  ROW(PQstatus) ROW(PQtransactionStatus)
// clang-format on

namespace gpuform::controller {

struct Libpq {
  // The result lives as long as the process. The error is records.unusable.
  static StatusOr<const Libpq*> Load();

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is declared here.
#define GPUFORM_LIBPQ_MEMBER(name) decltype(&::name) name = nullptr;
  GPUFORM_LIBPQ_FUNCTIONS(GPUFORM_LIBPQ_MEMBER)
#undef GPUFORM_LIBPQ_MEMBER
};

}  // namespace gpuform::controller
