// The paths of gpuform's files, and of the system's files that it manages. Tests put them all below
// one scratch folder.
#pragma once

#include <string>

namespace gpuform::agent {

// Part of the name of every file or folder that gpuform sets aside.
inline constexpr char kKeptMark[] = ".kept-by-gpuform-";

struct Layout {
  static Layout Below(const std::string& root) {
    const Layout usual;
    return {root + usual.state, root + usual.store, root + usual.prefix, root + usual.etc, root};
  }

  // The records and blobs, which only gpuform needs.
  std::string state = "/var/lib/gpuform";
  // The trees that the live stack is made of. They keep working if gpuform is removed.
  std::string store = "/opt/gpuform";
  std::string prefix = "/usr/local";
  std::string etc = "/etc";
  // The folder that stands for /. Empty on a real node.
  std::string root;

  std::string Database() const { return state + "/state.db"; }
  std::string LockFile() const { return state + "/lock"; }
  std::string SpareDatabase() const { return state + "/state.spare"; }
  std::string ReservationFile() const { return state + "/reservation"; }
  std::string Baselines() const { return state + "/baselines"; }
  std::string Blobs() const { return state + "/blobs"; }
  std::string Blob(const std::string& sha256) const { return Blobs() + "/" + sha256; }
  std::string Trees() const { return store + "/trees"; }
  // Users' files that were saved from deleted trees, in a folder for each tree.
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
