// Where things are on a node. Tests put it all below one scratch folder.
#pragma once

#include <string>

namespace gpuform::agent {

// In the name of whatever is set aside.
inline constexpr char kKeptMark[] = ".kept-by-gpuform-";

struct Layout {
  static Layout Below(const std::string& root) {
    const Layout usual;
    return {root + usual.state, root + usual.store, root + usual.prefix, root + usual.etc, root};
  }

  // Only gpuform needs these files.
  std::string state = "/var/lib/gpuform";
  // The live stack is made of these, so they outlive gpuform.
  std::string store = "/opt/gpuform";
  std::string prefix = "/usr/local";
  std::string etc = "/etc";
  // Goes before any other path.
  std::string root;

  std::string Database() const { return state + "/state.db"; }
  std::string LockFile() const { return state + "/lock"; }
  std::string SpareDatabase() const { return state + "/state.spare"; }
  std::string ReservationFile() const { return state + "/reservation"; }
  std::string Baselines() const { return state + "/baselines"; }
  std::string Blobs() const { return state + "/blobs"; }
  std::string Blob(const std::string& sha256) const { return Blobs() + "/" + sha256; }
  std::string Trees() const { return store + "/trees"; }
  // Others' files from trees that were deleted, in a folder for each tree.
  std::string KeptFiles() const { return store + "/kept"; }
  std::string LibraryLinks() const { return store + "/lib"; }
  std::string DefaultToolkit() const { return prefix + "/cuda"; }
  std::string Toolkit(const std::string& version) const { return prefix + "/cuda-" + version; }
  std::string LoaderMainConf() const { return etc + "/ld.so.conf"; }
  // "00-" sorts before NVIDIA's 000_cuda.conf, and the first folder with a soname wins it.
  std::string LoaderConf() const { return etc + "/ld.so.conf.d/00-gpuform.conf"; }
  std::string LoaderCache() const { return etc + "/ld.so.cache"; }
};

}  // namespace gpuform::agent
