#include "agent/inspect/podman_store.h"

#include <absl/strings/escaping.h>
#include <toml++/toml.h>

#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr size_t kMaxStorageConfBytes = 64 << 10;

// The paths in one storage.conf.
struct StorageConf {
  std::string root;
  std::string rootless_root;
  Strings image_stores;
};

StatusOr<StorageConf> ReadStorageConf(const std::string& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, kMaxStorageConfBytes));
  // toml++ recurses for each part of a dotted key, without a limit.
  if (Any(Split(text, "\n"), [](auto& line) { return std::ranges::count(line, '.') > 100; }))
    return Corrupt("{} is nested too deeply", file);
  try {
    const toml::table table = toml::parse(text);
    const auto storage = table["storage"];
    StorageConf conf = {storage["graphroot"].value_or(std::string()),
                        storage["rootless_storage_path"].value_or(std::string()),
                        {storage["imagestore"].value_or(std::string())}};
    if (const toml::array* stores = storage["options"]["additionalimagestores"].as_array()) {
      for (const toml::node& store : *stores)
        conf.image_stores.push_back(store.value_or(std::string()));
    }
    return conf;
  } catch (const toml::parse_error& error) {
    return Corrupt("{} is not valid TOML, at line {}", file, error.source().begin.line);
  }
}

std::string WithUserVariables(std::string path, const facts::Subject::User& user) {
  for (const auto& [name, value] : {std::pair("$HOME", user.home()),
                                    {"$USER", user.name()},
                                    {"$UID", std::to_string(user.uid())}}) {
    if (const size_t at = path.find(name); at != std::string::npos)
      path.replace(at, std::string_view(name).size(), value);
  }
  return path;
}

// A reference in its parts, such as "docker.io/library/ubuntu", "24.04" and no digest.
struct ImageReference {
  explicit ImageReference(std::string text) {
    for (const std::string_view transport : {"docker://", "containers-storage:"}) {
      if (text.starts_with(transport)) text.erase(0, transport.size());
    }
    const size_t at = std::min(text.find('@'), text.size());
    digest = text.substr(std::min(at + 1, text.size()));
    repository = text.substr(0, at);
    const size_t colon = repository.find(':', repository.rfind('/') + 1);
    if (colon != std::string::npos) tag = repository.substr(colon + 1);
    repository = repository.substr(0, colon);
    if (repository.starts_with("docker.io/") && Split(repository, "/").size() == 2)
      repository.insert(repository.find('/'), "/library");
  }

  bool NamesRegistry() const {
    const std::string first = repository.substr(0, repository.find('/'));
    return first != repository && (first == "localhost" || first.find_first_of(".:") != first.npos);
  }

  std::string repository;
  std::string tag = "latest";
  std::string digest;
};

// How well `reference` names the entry of images.json: 0 for not at all. Podman tries a short name
// below localhost/ first, and then below any registry.
int RankOfImage(const Document& image, const std::string& reference) {
  const ImageReference wanted(reference);
  if (!wanted.digest.empty()) {
    const bool has_digest = TextAt(image, "digest") == wanted.digest ||
                            Contains(TextsAt(image, "big-data-digests"), wanted.digest);
    return has_digest ? 3 : 0;
  }
  const std::string id = reference.substr(reference.starts_with("sha256:") ? 7 : 0);
  int rank = id.size() >= 3 && TextAt(image, "id").starts_with(id) ? 1 : 0;
  for (const std::string& name : TextsAt(image, "names")) {
    const ImageReference stored(name);
    if (stored.tag != wanted.tag || !stored.digest.empty()) continue;
    if (stored.repository == wanted.repository ||
        stored.repository == "localhost/" + wanted.repository)
      return 3;
    if (!wanted.NamesRegistry() && stored.repository.ends_with("/" + wanted.repository)) rank = 2;
  }
  return rank;
}

// The store's lists of one kind, such as overlay-images/images.json. It has one for each storage
// driver that it was used with.
StatusOr<Strings> ListsInStore(const std::string& root, const std::string& pattern) {
  if (const auto names = ListFolder(root); !names.ok() && !absl::IsNotFound(names.status()))
    return names.status();
  return Glob(root + pattern);
}

// Adds what the OCI runtime was given at the container's last start.
void ReadBundle(const std::string& bundle, facts::Container& container) {
  const StatusOr<Document> config = ReadDocument(bundle + "/config.json");
  if (!config.ok()) return;
  *container.mutable_variables() = ParseSettings(TextsAt(*config, "process.env"), "");
  container.set_entrypoint("");
  for (const std::string& word : TextsAt(*config, "process.args")) container.add_arguments(word);
  container.set_shares_network(!Any(ValueAt(*config, "linux.namespaces"),
                                    [](auto& one) { return TextAt(one, "type") == "network"; }));
  for (const Document& mount : ValueAt(*config, "mounts")) {
    const std::string source = TextAt(mount, "source");
    if (source.starts_with('/')) container.add_volumes(source);
    if (BaseName(source).starts_with("libcuda.so")) container.set_gets_gpus(true);
  }
  // NVIDIA's CDI specs set this variable. Which of their devices was asked for is not kept.
  if (container.gets_gpus() && ValueOf(container.variables(), "NVIDIA_VISIBLE_DEVICES") == "void")
    container.add_cdi_devices()->set_name("nvidia.com/gpu=all");
  for (const Document& device : ValueAt(*config, "linux.devices")) {
    if (TextAt(device, "path").starts_with("/dev/nvidia")) container.set_gets_gpus(true);
  }
}

// Looks in a folder such as overlay-containers. Those that `--rm` removes have a list of their own.
StatusOr<facts::Container> FindContainerIn(const std::string& folder, const std::string& name) {
  for (const std::string& file : Glob(folder + "/*containers.json")) {
    const StatusOr<Document> list = ReadDocument(file);
    if (!list.ok()) return Failed("{}: {}", file, MessageOf(list.status()));
    for (const Document& entry : *list) {
      const std::string id = TextAt(entry, "id");
      const Strings names = TextsAt(entry, "names");
      if (!Contains(names, name) && (name.size() < 12 || !id.starts_with(name))) continue;
      facts::Container container;
      container.set_id(id);
      container.set_name(names.empty() ? id : names[0]);
      container.set_image_id(TextAt(entry, "image"));
      // Before 4.4, Podman marks them in the one list.
      container.set_removes_itself(BaseName(file).starts_with("volatile-") ||
                                   ValueAt(entry, "flags.Volatile") == true);
      const StatusOr<Document> metadata = ParseJsonDocument(TextAt(entry, "metadata"));
      if (metadata.ok()) container.set_image(TextAt(*metadata, "image-name"));
      ReadBundle(Format("{}/{}/userdata", folder, id), container);
      return container;
    }
  }
  return NotFound("there is no container {}", name);
}

std::string WordAfter(const Strings& words, std::string_view option) {
  const auto found = std::ranges::find(words, option);
  return words.end() - found > 1 ? found[1] : "";
}

}  // namespace

StatusOr<PodmanStore> PodmanStore::Locate(const facts::Subject::User& user,
                                          const Settings& variables, const std::string& root) {
  const auto variable_or = [&](const char* name, const std::string& otherwise) {
    const std::string value = ValueOf(variables, name);
    return value.empty() ? otherwise : value;
  };
  const bool is_root = user.uid() == 0;
  const std::string own_file = variable_or(
      "CONTAINERS_STORAGE_CONF",
      is_root
          ? ""
          : variable_or("XDG_CONFIG_HOME", user.home() + "/.config") + "/containers/storage.conf");
  StorageConf conf;
  // The first file that exists is the only one that counts.
  for (const std::string& file :
       Strings{own_file, "/etc/containers/storage.conf", "/usr/share/containers/storage.conf"}) {
    if (!Exists(file)) continue;
    ASSIGN_OR_RETURN(conf, ReadStorageConf(file));
    if (!is_root && (file != own_file || conf.root.empty())) conf.root = conf.rootless_root;
    break;
  }
  if (!root.empty()) conf.root = root;
  if (conf.root.empty()) {
    conf.root =
        (is_root ? "/var/lib" : variable_or("XDG_DATA_HOME", user.home() + "/.local/share")) +
        "/containers/storage";
  }
  PodmanStore store;
  conf.image_stores.insert(conf.image_stores.begin(), conf.root);
  for (const std::string& path : conf.image_stores) {
    if (path.empty()) continue;
    store.roots_.push_back(WithUserVariables(path, user));
    if (StrContains(store.roots_.back(), "$"))
      return Failed("the path of Podman's store, {}, has a variable", path);
  }
  return store;
}

StatusOr<ContainerImage> PodmanStore::FindImage(const std::string& reference) const {
  int best = 0;
  std::string folder;
  for (const std::string& root : roots_) {
    ASSIGN_OR_RETURN(const Strings files, ListsInStore(root, "/*-images/images.json"));
    for (const std::string& file : files) {
      const StatusOr<Document> list = ReadDocument(file);
      if (!list.ok()) return Failed("{}: {}", file, MessageOf(list.status()));
      for (const Document& image : *list) {
        const int rank = RankOfImage(image, reference);
        if (rank > best) folder = Parent(file) + "/" + TextAt(image, "id");
        best = std::max(best, rank);
      }
    }
  }
  if (best == 0) return NotFound("there is no image {} in {}", reference, roots_[0]);
  // The configuration is stored under its digest, which is the image's id, in base64.
  const std::string id = BaseName(folder);
  const auto config = ReadDocument(folder + "/=" + absl::Base64Escape("sha256:" + id));
  if (!config.ok()) return Failed("the image {}: {}", reference, MessageOf(config.status()));
  return ContainerImage(id, ValueAt(*config, "config"));
}

StatusOr<facts::Container> PodmanStore::FindContainer(const std::string& name) const {
  ASSIGN_OR_RETURN(const Strings folders, ListsInStore(roots_[0], "/*-containers"));
  for (const std::string& folder : folders) {
    auto found = FindContainerIn(folder, name);
    if (!absl::IsNotFound(found.status())) return found;
  }
  return NotFound("there is no container {}", name);
}

std::optional<facts::Container> ContainerOfConmon(const RunningProcess& process,
                                                  const std::vector<RunningProcess>& processes) {
  if (process.name != "conmon") return std::nullopt;
  const Strings words = CommandLineOf(process.pid);
  const auto first = std::ranges::find(processes, process.pid, &RunningProcess::parent);
  // `podman exec` has a conmon too, with -e. CRI-O's containers belong to Kubernetes.
  const bool is_other = Contains(words, "-e") || WordAfter(words, "-n").starts_with("k8s_");
  if (first == processes.end() || is_other) return std::nullopt;
  const std::string id = WordAfter(words, "-c");
  const std::string bundle = WordAfter(words, "-b");
  auto container = FindContainerIn(Parent(Parent(bundle)), id).value_or(facts::Container());
  if (!container.has_id()) ReadBundle(bundle, container);
  container.set_id(id);
  container.set_name(WordAfter(words, "-n"));
  container.set_pid(first->pid);
  return container;
}

}  // namespace gpuform::agent
