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
// Bounds all the JSON together, since an index stays in memory while those that it lists are read.
constexpr uint64_t kMaxTotalJsonBytes = 64 << 20;
constexpr size_t kMaxTags = 1000;

struct Image {
  Strings tags;
  std::string platform;
  Strings environment;
  // Names of the archive's members. The configuration's name identifies the image.
  std::string configuration;
  Strings layers;
  // The digests of the uncompressed layers.
  Strings digests;
};

// Null where there is none. Docker also writes null for an empty list.
const json& Field(const json& object, const char* key) {
  static const json kNull;
  return object.contains(key) ? object.at(key) : kNull;
}

std::string JsonText(const json& value) { return value.is_null() ? "" : value.get<std::string>(); }
Strings JsonTextList(const json& list) { return list.is_null() ? Strings() : list.get<Strings>(); }

std::string MemberOf(const json& descriptor) {
  return "blobs/" + Join(Split(descriptor.at("digest").get<std::string>(), ":"), "/");
}

// The SHA-256 that a member is named after, or "".
std::string HashInName(const std::string& member) {
  const std::string stem = BaseName(member).substr(0, BaseName(member).find('.'));
  return IsSha256(stem) && !member.ends_with(".tar") ? stem : "";
}

// Lists an archive's images. Its methods throw for JSON of the wrong shape.
class ImageLister {
 public:
  explicit ImageLister(const ImageArchive& archive) : archive_(archive) {}

  StatusOr<std::vector<Image>> List() {
    // Docker's new layout has both, and each may know tags or platforms that the other does not.
    if (archive_.Find("manifest.json")) {
      ASSIGN_OR_RETURN(const json list, LoadJson("manifest.json"));
      for (const json& entry : list.is_array() ? list : json::array()) {
        RETURN_IF_ERROR(AddImage(JsonText(entry.at("Config")), JsonTextList(Field(entry, "Layers")),
                                 JsonTextList(Field(entry, "RepoTags"))));
      }
    }
    if (archive_.Find("index.json")) RETURN_IF_ERROR(ReadIndex("index.json", {}));
    if (images_.empty() && !missing_member_.empty()) return Corrupt("it lacks {}", missing_member_);
    return images_;
  }

 private:
  StatusOr<json> LoadJson(const std::string& member) {
    ASSIGN_OR_RETURN(const TarReader::Input input, archive_.Read(member));
    const uint64_t size = archive_.SizeOf(member);
    if (size > kMaxJsonBytes) return Corrupt("{} is too large", member);
    json_bytes_read_ += size;
    if (json_bytes_read_ > kMaxTotalJsonBytes)
      return Corrupt("its manifests are over {} in all", HumanBytes(kMaxTotalJsonBytes));
    std::string text;
    while (true) {
      ASSIGN_OR_RETURN(const std::string_view chunk, input());
      if (chunk.empty()) break;
      text += chunk;
    }
    if (const std::string hash = HashInName(member); !hash.empty() && Sha256Of(text) != hash)
      return Corrupt("{} does not match its digest", member);
    if (const Status within_limits = CheckJsonLimits(text); !within_limits.ok())
      return Error(within_limits).In("cannot read " + member);
    return json::parse(text);
  }

  // Adds the images of an OCI index or manifest, and of those that it lists.
  Status ReadIndex(const std::string& member, const Strings& tags) {
    if (++indexes_read_ > kMaxIndexes) return Corrupt("its indexes make a loop");
    ASSIGN_OR_RETURN(const json read, LoadJson(member));
    if (read.contains("config")) {
      Strings layers;
      for (const json& layer : Field(read, "layers")) layers.push_back(MemberOf(layer));
      return AddImage(MemberOf(read.at("config")), layers, tags);
    }
    for (const json& entry : Field(read, "manifests")) {
      // Skip attestations, and platforms that the index lists but that were never pulled.
      if (JsonText(Field(Field(entry, "platform"), "os")) == "unknown") continue;
      if (!archive_.Find(MemberOf(entry))) {
        missing_member_ = MemberOf(entry);
        continue;
      }
      Strings own = tags;
      for (const char* key : {"io.containerd.image.name", "org.opencontainers.image.ref.name"}) {
        if (const std::string tag = JsonText(Field(Field(entry, "annotations"), key)); !tag.empty())
          AddOnce(own, tag);
      }
      RETURN_IF_ERROR(ReadIndex(MemberOf(entry), own));
    }
    return OkStatus();
  }

  Status AddImage(const std::string& configuration, const Strings& layers, const Strings& tags) {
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
      missing_member_ = configuration;
      return OkStatus();
    }
    ASSIGN_OR_RETURN(const json read, LoadJson(configuration));
    const std::string system = JsonText(Field(read, "os"));
    const std::string machine = JsonText(Field(read, "architecture"));
    if (system == "unknown") return OkStatus();
    images_.push_back(
        {tags, (system.empty() ? "linux" : system) + "/" + (machine.empty() ? "amd64" : machine),
         JsonTextList(Field(Field(read, "config"), "Env")), configuration, layers,
         JsonTextList(Field(Field(read, "rootfs"), "diff_ids"))});
    return OkStatus();
  }

  const ImageArchive& archive_;
  std::vector<Image> images_;
  std::string missing_member_;
  int indexes_read_ = 0;
  uint64_t json_bytes_read_ = 0;
};

StatusOr<std::vector<Image>> ListImages(const ImageArchive& archive) {
  try {
    return ImageLister(archive).List();
  } catch (const json::exception&) {
    return Corrupt("a manifest or a configuration in it is malformed");
  }
}

StatusOr<Image> ChooseImage(std::vector<Image> images, const ImageChoice& choice,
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
  const bool arm =
      (choice.platform.empty() ? ControllerPlatform() : choice.platform) == "linux-sbsa";
  if (images.size() > 1 || !choice.platform.empty()) {
    std::erase_if(images, [&](const Image& one) {
      return one.platform != (arm ? "linux/arm64" : "linux/amd64");
    });
  }
  if (images.size() == 1) return images[0];
  return Invalid("{} has {}: it has {}", path,
                 images.empty() ? "no such image for Linux" : "several images", JoinSome(all, 8))
      .Id(FindingId::kImageChoice)
      .Fix("Pick one with --tag, or with --platform linux-x86_64 or linux-sbsa.");
}

Status UnpackLayer(const ImageArchive& archive, const Image& image, size_t index,
                   const std::string& root, Progress::Task& task) {
  const std::string& member = image.layers[index];
  ASSIGN_OR_RETURN(const TarReader::Input input, archive.Read(member));
  const uint64_t size = archive.SizeOf(member);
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
  // The digest also covers the padding after the archive's last member.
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
  task.SetStatus("reading");
  ASSIGN_OR_RETURN(const ImageArchive archive, ImageArchive::Open(path, scratch, task));
  ASSIGN_OR_RETURN(const std::vector<Image> images, ListImages(archive));
  if (images.empty()) {
    return Invalid("{} is not an image's archive", path)
        .Id(FindingId::kImageForeign)
        .Fix("Make one with `docker save -o FILE IMAGE`. What `docker export` writes is not one.");
  }
  ASSIGN_OR_RETURN(const Image image, ChooseImage(images, choice, path));
  const std::string root = scratch + "/root";
  RETURN_IF_ERROR(MakeFolders(root));
  for (size_t i = 0; i < image.layers.size(); ++i) {
    const std::string layer = Format("layer {} of {}", i + 1, image.layers.size());
    task.SetStatus("unpacking " + layer);
    if (const Status applied = UnpackLayer(archive, image, i, root, task); !applied.ok())
      return Error(applied).In(layer);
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
      .Id(FindingId::kImageDamaged)
      .Fix("Save or copy the image again.");
}

}  // namespace gpuform::controller
