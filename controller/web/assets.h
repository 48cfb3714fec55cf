// The files of controller/web/assets, which the build puts into the program.
#pragma once

#include <span>
#include <string_view>

namespace gpuform::controller {

struct Asset {
  std::string_view name;
  std::string_view content;
};

std::span<const Asset> Assets();

}  // namespace gpuform::controller
