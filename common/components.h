// The parts of a CUDA toolkit, and their names in each place that NVIDIA publishes them.
// It is also the allow-list: what is not here, such as the driver, is never installed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/text.h"
#include "common/version.h"

namespace gpuform {

// One part of a toolkit that NVIDIA ships by itself, such as nvcc or cuBLAS.
struct Component {
  // The name that playbooks use.
  std::string name;
  // Keys in a redistributable manifest, oldest first. Also the key in version.json.
  Strings manifest_keys;
  // The wheel's project, without the -cu12 that it has before CUDA 13.
  std::string project;
  // The components that it cannot work without.
  Strings needs;
  // The component that holds its files before CUDA 13.
  std::string inside_before_13;
  // Patterns of its paths below include/. The first is its best-known header.
  Strings headers;
  // The libraries that must load, without ".so.N". Optional plug-ins are left out.
  Strings libraries;
  // A file whose presence shows that it is installed, if no header or library of its own does.
  std::string marker;
  // Its deb packages, without the -X-Y. The rpm of a -dev package ends in -devel.
  Strings packages;
  // Its headers only work with the compiler of their own release.
  bool tied_to_compiler = false;
  // Installed when a playbook lists no components.
  bool standard = false;
  // It is one of AddOns().
  bool is_add_on = false;
};

// The components of CUDA's own releases.
const std::vector<Component>& Components();
// cuDNN and NCCL, which NVIDIA releases apart from CUDA, with versions of their own and a build for
// each CUDA major. A toolkit is whole without them, since most programs take them from elsewhere.
const std::vector<Component>& AddOns();
// The names in both tables.
Strings ComponentNames();

// Finds a component or an add-on by its name, a manifest key or its project, ignoring case. An
// add-on may have a version, as in cudnn==9.15, which is how stacks and locks list it. Null if none
// matches.
const Component* FindComponent(std::string_view name);
bool IsAddOn(std::string_view name);
// The 9.15 of cudnn==9.15. Empty if `name` has no version, and every version starts with that.
Version VersionAskedOf(std::string_view name);
// The add-on that a file belongs to, by its path below a toolkit's root, such as include/cudnn.h or
// lib/libcudnn_ops.so.9. Null for other files, among them NCCL's plug-ins and cuDNN's front end.
const Component* AddOnWithFile(const std::string& path);

// The one of Components() that ships a header (a path below include/) or a library. Null if none
// does.
const Component* ComponentWithHeader(const std::string& header);
const Component* ComponentWithLibrary(std::string_view soname);

// Returns `names` and every component that they need, directly or not, in a toolkit of that major.
Strings WithDependencies(const Strings& names, uint32_t major);
// The component whose archive or package has `component`'s files in that major: usually itself.
const Component& ContainingComponent(const Component& component, uint32_t major);

// Reads a CUDA version, with dots or as NVIDIA's packages spell it: 13.0 or 13-0.
std::optional<Version> ParseCudaVersion(std::string_view text);

// Whether `name`, a key in NVIDIA's manifests, belongs to the driver and not to a toolkit.
bool IsDriverPart(std::string_view name);

// Whether a deb or rpm package belongs to the driver. An unknown package of NVIDIA's counts as the
// driver's, which keeps gpuform from changing it.
bool IsDriverPackage(const std::string& name);
// Whether `name` is safe to pass to apt or dnf as the name of a package.
bool IsPackageName(std::string_view name);

// Whether the driver ships a library of that soname.
bool IsDriverLibrary(const std::string& soname);
// Whether the driver, a toolkit or an add-on such as cuDNN or NCCL ships a library of that soname.
bool IsCudaLibrary(const std::string& soname);

// "libnvrtc" for "libnvrtc.so.13".
std::string LibraryStem(std::string_view soname);
// Whether the library `soname` is known to dlopen `other`, a dependency that no ELF tag shows.
bool OpensWithDlopen(std::string_view soname, std::string_view other);

}  // namespace gpuform
