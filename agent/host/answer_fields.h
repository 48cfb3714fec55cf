// Checks the fields of a service's JSON answer against a request's `expect.json`.
#pragma once

#include <string>

#include "agent/host/secrets.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::agent {

// Says how `body` fails the request's fields, to follow the words "the answer". Empty if they all
// hold. What it quotes is cut short, and has its secrets hidden.
std::string DescribeWrongFields(const v1::Service::Request& request, const std::string& body,
                                UnitSecrets& secrets);

// Whether the field has a well-formed path, and JSON to compare with.
bool IsValidField(const v1::Service::Field& field);

}  // namespace gpuform::agent
