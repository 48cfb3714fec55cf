#include "controller/adopt/image.h"

#include <nlohmann/json.hpp>

#include "common/folder.h"
#include "common/json_limits.h"
#include "common/sha256.h"
#include "controller/adopt/image_archive.h"
#include "controller/adopt/layers.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {
namespace {

using nlohmann::json;

constexpr uint64_t kMaxJsonBytes = 16 << 20;
constexpr int kMaxIndexes = 1000;
// Of all that is read, since an index is held while those that it lists are.
constexpr uint64_t kMaxJsonInAll = 64 << 20;
constexpr size_t kMaxTags = 1000;

struct Image {
  Strings tags;
  std::string platform;
  Strings environment;
  // Members' names. That of its configuration stands for the image.
  std::string configuration;
  Strings layers;
  // Of the layers, uncompressed.
  Strings digests;
};

// Null where there is none. Docker also writes null for an empty list.
const json& Field(const json& object, const char* key) {
  static const json kNull;
  return object.contains(key) ? object.at(key) : kNull;
}

std::string Text(const json& value) { return value.is_null() ? "" : value.get<std::string>(); }
Strings Texts(const json& list) { return list.is_null() ? Strings() : list.get<Strings>(); }

std::string MemberOf(const json& descriptor) {
  return "blobs/" + Join(Split(descriptor.at("digest").get<std::string>(), ":"), "/");
}

// The SHA-256 that a member is named after, or "".
std::string HashInName(const std::string& member) {
  const std::string stem = BaseName(member).substr(0, BaseName(member).find('.'));
  return IsSha256(stem) && !member.ends_with(".tar") ? stem : "";
}

// Lists an archive's images. Its methods throw for JSON of the wrong shape.
class Catalog {
 public:
  explicit Catalog(const ImageArchive& archive) : archive_(archive) {}

  StatusOr<std::vector<Image>> List() {
    // Docker's new layout has both, and each may know tags or platforms that the other does not.
    if (archive_.Find("manifest.json")) {
      ASSIGN_OR_RETURN(const json list, Load("manifest.json"));
      for (const json& entry : list.is_array() ? list : json::array()) {
        RETURN_IF_ERROR(Add(Text(entry.at("Config")), Texts(Field(entry, "Layers")),
                            Texts(Field(entry, "RepoTags"))));
      }
    }
    if (archive_.Find("index.json")) RETURN_IF_ERROR(Walk("index.json", {}));
    if (images_.empty() && !absent_.empty()) return Corrupt("it lacks {}", absent_);
    return images_;
  }

 private:
  StatusOr<json> Load(const std::string& member) {
    ASSIGN_OR_RETURN(const TarReader::Input input, archive_.Read(member));
    if (archive_.Find(member)->size > kMaxJsonBytes) return Corrupt("{} is too large", member);
    loaded_ += archive_.Find(member)->size;
    if (loaded_ > kMaxJsonInAll)
      return Corrupt("its manifests are over {} in all", HumanBytes(kMaxJsonInAll));
    std::string text;
    while (true) {
      ASSIGN_OR_RETURN(const std::string_view chunk, input());
      if (chunk.empty()) break;
      text += chunk;
    }
    if (const std::string hash = HashInName(member); !hash.empty() && Sha256Of(text) != hash)
      return Corrupt("{} does not match its digest", member);
    if (const Status modest = CheckJsonLimits(text); !modest.ok())
      return Error(modest).In("cannot read " + member);
    return json::parse(text);
  }

  Status Walk(const std::string& member, const Strings& tags) {
    if (++walked_ > kMaxIndexes) return Corrupt("its indexes make a loop");
    ASSIGN_OR_RETURN(const json read, Load(member));
    if (read.contains("config")) {
      Strings layers;
      for (const json& layer : Field(read, "layers")) layers.push_back(MemberOf(layer));
      return Add(MemberOf(read.at("config")), layers, tags);
    }
    for (const json& entry : Field(read, "manifests")) {
      // An attestation; or a platform that was never pulled, which the index still lists.
      if (Text(Field(Field(entry, "platform"), "os")) == "unknown") continue;
      if (!archive_.Find(MemberOf(entry))) {
        absent_ = MemberOf(entry);
        continue;
      }
      Strings own = tags;
      for (const char* key : {"io.containerd.image.name", "org.opencontainers.image.ref.name"}) {
        if (const std::string tag = Text(Field(Field(entry, "annotations"), key)); !tag.empty())
          AddOnce(own, tag);
      }
      RETURN_IF_ERROR(Walk(MemberOf(entry), own));
    }
    return OkStatus();
  }

  Status Add(const std::string& configuration, const Strings& layers, const Strings& tags) {
    for (Image& known : images_) {
      if (known.configuration != configuration) continue;
      for (const std::string& tag : tags) {
        if (known.tags.size() > kMaxTags)
          return Corrupt("an image in it has over {} tags", kMaxTags);
        AddOnce(known.tags, tag);
      }
      return OkStatus();
    }
    if (!archive_.Find(configuration)) {
      absent_ = configuration;
      return OkStatus();
    }
    ASSIGN_OR_RETURN(const json read, Load(configuration));
    const std::string system = Text(Field(read, "os"));
    const std::string machine = Text(Field(read, "architecture"));
    if (system == "unknown") return OkStatus();
    images_.push_back(
        {tags, (system.empty() ? "linux" : system) + "/" + (machine.empty() ? "amd64" : machine),
         Texts(Field(Field(read, "config"), "Env")), configuration, layers,
         Texts(Field(Field(read, "rootfs"), "diff_ids"))});
    return OkStatus();
  }

  const ImageArchive& archive_;
  std::vector<Image> images_;
  std::string absent_;
  int walked_ = 0;
  uint64_t loaded_ = 0;
};

StatusOr<std::vector<Image>> ListImages(const ImageArchive& archive) {
  try {
    return Catalog(archive).List();
  } catch (const json::exception&) {
    return Corrupt("a manifest or a configuration in it is malformed");
  }
}

StatusOr<Image> Choose(std::vector<Image> images, const ImageChoice& choice,
                       const std::string& path) {
  Strings all;
  for (const Image& one : images)
    all.push_back(Format("{} for {}", one.tags.empty() ? "an image" : one.tags[0], one.platform));
  std::erase_if(images, [&](const Image& one) {
    return !one.platform.starts_with("linux/") ||
           (!choice.tag.empty() && !Any(one.tags, [&](const std::string& tag) {
             return tag == choice.tag || tag.ends_with("/" + choice.tag);
           }));
  });
  const bool arm = (choice.platform.empty() ? OwnPlatform() : choice.platform) == "linux-sbsa";
  if (images.size() > 1 || !choice.platform.empty()) {
    std::erase_if(images, [&](const Image& one) {
      return one.platform != (arm ? "linux/arm64" : "linux/amd64");
    });
  }
  if (images.size() == 1) return images[0];
  return Invalid("{} has {}: it has {}", path,
                 images.empty() ? "no such image for Linux" : "several images", JoinSome(all, 8))
      .Id("image.choice")
      .Fix("Pick one with --tag, or with --platform linux-x86_64 or linux-sbsa.");
}

Status UnpackLayer(const ImageArchive& archive, const Image& image, size_t index,
                   const std::string& root, Progress::Task& task) {
  const std::string& member = image.layers[index];
  ASSIGN_OR_RETURN(const TarReader::Input input, archive.Read(member));
  const uint64_t size = archive.Find(member)->size;
  Sha256 hash;
  uint64_t done = 0;
  const auto hashed = [&]() -> StatusOr<std::string_view> {
    ASSIGN_OR_RETURN(const std::string_view chunk, input());
    hash.Add(chunk);
    task.Advance(done += chunk.size(), size);
    return chunk;
  };
  TarReader layer(hashed);
  RETURN_IF_ERROR(ApplyLayer(layer, root));
  for (bool more = true; more;) {
    ASSIGN_OR_RETURN(const std::string_view rest, hashed());
    more = !rest.empty();
  }
  std::string expected = HashInName(member);
  if (expected.empty() && !layer.compressed() && index < image.digests.size() &&
      image.digests[index].starts_with("sha256:")) {
    expected = Split(image.digests[index], ":").back();
  }
  if (!expected.empty() && hash.Finish() != expected)
    return Corrupt("it does not match its digest");
  return OkStatus();
}

StatusOr<UnpackedImage> Unpack(const std::string& path, const ImageChoice& choice,
                               const std::string& scratch, Progress::Task& task) {
  task.Doing("reading");
  ASSIGN_OR_RETURN(const ImageArchive archive, ImageArchive::Open(path, scratch, task));
  ASSIGN_OR_RETURN(const std::vector<Image> images, ListImages(archive));
  if (images.empty()) {
    return Invalid("{} is not an image's archive", path)
        .Id("image.foreign")
        .Fix("Make one with `docker save -o FILE IMAGE`. What `docker export` writes is not one.");
  }
  ASSIGN_OR_RETURN(const Image image, Choose(images, choice, path));
  const std::string root = scratch + "/root";
  RETURN_IF_ERROR(MakeFolders(root));
  for (size_t i = 0; i < image.layers.size(); ++i) {
    const std::string layer = Format("layer {} of {}", i + 1, image.layers.size());
    task.Doing("unpacking " + layer);
    if (const Status laid = UnpackLayer(archive, image, i, root, task); !laid.ok())
      return Error(laid).In(layer);
  }
  return UnpackedImage{image.tags.empty() ? "" : image.tags[0], image.platform, image.environment,
                       root};
}

}  // namespace

StatusOr<UnpackedImage> UnpackImage(const std::string& path, const ImageChoice& choice,
                                    const std::string& scratch, Progress& progress) {
  Progress::Task task(progress, BaseName(path));
  auto image = Unpack(path, choice, scratch, task);
  if (image.ok() || absl::IsInvalidArgument(image.status())) return image;
  if (!absl::IsDataLoss(image.status())) {
    return Error(image.status())
        .Fix("It is unpacked in gpuform's cache. XDG_CACHE_HOME moves that to a larger disk.");
  }
  return Invalid("{} is damaged: {}", path, MessageOf(image.status()))
      .Id("image.damaged")
      .Fix("Save or copy the image again.");
}

}  // namespace gpuform::controller
