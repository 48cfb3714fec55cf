// The parts of a CUDA toolkit, and their names in each place that NVIDIA publishes them.
// It is also the allow-list: what is not here, such as the driver, is never installed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/text.h"

namespace gpuform {

struct Component {
  std::string name;
  // Keys in a redistributable manifest, oldest first. Also the key in version.json.
  Strings manifest_keys;
  // The wheel's project, without the -cu12 that it has before CUDA 13.
  std::string project;
  Strings needs;
  // The component that holds its files before CUDA 13.
  std::string inside_before_13;
  // Patterns of its paths below include/. The first is its best-known header.
  Strings headers;
  // The libraries that must load, without ".so.N". Optional plug-ins are left out.
  Strings libraries;
  // The file that shows it is installed, where its header and libraries do not.
  std::string marker;
  // Its packages, without the -X-Y. An rpm has -devel for -dev.
  Strings packages;
  // Its headers only work with the compiler of their own release.
  bool tied_to_compiler = false;
  // Installed when a playbook lists no components.
  bool standard = false;
};

const std::vector<Component>& Components();
Strings ComponentNames();

// Each returns null where there is none.
// By gpuform's name, a manifest key or a project, in any case.
const Component* FindComponent(std::string_view name);
const Component* ComponentWithHeader(const std::string& header);
const Component* ComponentWithLibrary(std::string_view soname);

// `names` and all that they need in a toolkit of that major.
Strings WithNeeds(const Strings& names, uint32_t major);
// The component whose archive or package has `component`'s files.
const Component& HolderOf(const Component& component, uint32_t major);

// Whether `name` is one of the things in NVIDIA's manifests that belong to the driver.
bool IsDriverPart(std::string_view name);

// The same for a distribution's package. In doubt, NVIDIA's packages count as the driver's.
bool IsDriverPackage(const std::string& name);
bool IsPackageName(std::string_view name);

// Whether it is the driver's; and whether it is the driver's, a toolkit's, cuDNN's, NCCL's or their
// like.
bool IsDriverLibrary(const std::string& soname);
bool IsCudaLibrary(const std::string& soname);

// "libnvrtc" for "libnvrtc.so.13".
std::string LibraryStem(std::string_view soname);
// Whether the library `soname` opens `other` by itself while it runs, which no ELF tag shows.
bool OpensLater(std::string_view soname, std::string_view other);

}  // namespace gpuform
