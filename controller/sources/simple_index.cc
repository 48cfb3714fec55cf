#include "controller/sources/simple_index.h"

#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "common/folder.h"
#include "common/json_limits.h"
#include "common/percent_decode.h"
#include "common/sha256.h"
#include "common/url.h"

namespace gpuform::controller {
namespace {

constexpr char kAccept[] = "application/vnd.pypi.simple.v1+json, text/html;q=0.1";
constexpr size_t kMaxProjectFiles = 100000;

struct IndexLink {
  std::string url;
  std::string sha256;
  uint64_t size = 0;
  bool yanked = false;
  std::string requires_python;
  std::string uploaded;
};

std::string AttributeOf(const std::string& tag, const std::string& name) {
  const std::string opening = name + "=\"";
  const size_t start = tag.find(opening);
  if (start == std::string::npos) return "";
  const std::string rest = tag.substr(start + opening.size());
  return absl::StrReplaceAll(rest.substr(0, rest.find('"')), {{"&gt;", ">"}, {"&lt;", "<"}});
}

Error NotAnIndexPage(const Page& page, std::string_view why) {
  return Corrupt("{} is not a page of a package index: {}", RedactUrl(page.url), why);
}

StatusOr<std::vector<IndexLink>> JsonLinks(const Page& page) {
  if (const Status within_limits = CheckJsonLimits(page.body); !within_limits.ok())
    return NotAnIndexPage(page, MessageOf(within_limits));
  std::vector<IndexLink> links;
  try {
    const auto listing = nlohmann::json::parse(page.body);
    for (const auto& file : listing.at("files")) {
      const auto yanked = file.value("yanked", nlohmann::json(false));
      const auto size = file.value("size", nlohmann::json());
      const auto python = file.value("requires-python", nlohmann::json());
      const auto uploaded = file.value("upload-time", nlohmann::json());
      links.push_back({file.at("url"),
                       file.value("hashes", nlohmann::json::object()).value("sha256", ""),
                       size.is_number_unsigned() ? size.get<uint64_t>() : 0,
                       yanked.is_string() || yanked == true,
                       python.is_string() ? python.get<std::string>() : "",
                       uploaded.is_string() ? uploaded.get<std::string>() : ""});
    }
  } catch (const nlohmann::json::exception& error) {
    return NotAnIndexPage(page, error.what());
  }
  return links;
}

std::vector<IndexLink> HtmlLinks(const Page& page) {
  std::vector<IndexLink> links;
  // Split at "<" alone: an attribute's value may hold a bare ">".
  for (const std::string& tag : Split(page.body, "<")) {
    const std::string lower = Lower(tag);
    const size_t href = lower.find("href=");
    if (!GlobMatches("a[ \t\r\n]*", lower) || href == std::string::npos) continue;
    const Strings rest = Split(tag.substr(href + 5), "\"' >");
    if (rest.empty()) continue;
    const std::string url = absl::StrReplaceAll(rest[0], {{"&amp;", "&"}});
    const size_t hash = url.find("#sha256=");
    links.push_back({url, hash == std::string::npos ? "" : url.substr(hash + 8, 64), 0,
                     StrContains(lower, "data-yanked"), AttributeOf(tag, "data-requires-python"),
                     AttributeOf(tag, "data-upload-time")});
  }
  return links;
}

// Presents a local folder as a page of an index.
StatusOr<Page> FolderPage(const std::string& root, const std::string& project) {
  const std::string folder = IsFolder(root + project) ? root + project + "/" : root;
  if (Exists(folder + "index.html") && folder != root)
    return GetPage({ToUrl(folder + "index.html")});
  const auto names = ListFolder(folder);
  if (!names.ok()) return Invalid("{}", MessageOf(names.status())).Fix("Check the index's path.");
  Page page = {"", ToUrl(folder)};
  for (const std::string& name : *names) page.body += Format("<a href='{}'>", ToUrl(folder + name));
  return page;
}

}  // namespace

StatusOr<std::vector<Wheel>> ListFiles(const Address& place, const std::string& project,
                                       bool flat) {
  Address address = place;
  if (!flat) address.url = UrlBelow(place.url, project + "/");
  const std::string path = LocalPath(place.url);
  const auto page = path.empty() || path.ends_with(".html")
                        ? GetPage(address, kAccept)
                        : FolderPage(path.ends_with('/') ? path : path + "/", project);
  std::vector<Wheel> wheels;
  if (absl::IsNotFound(page.status()) && !flat) return wheels;
  RETURN_IF_ERROR(page.status());
  ASSIGN_OR_RETURN(const std::vector<IndexLink> links,
                   Trim(page->body).starts_with('{') ? JsonLinks(*page) : HtmlLinks(*page));
  size_t listed = 0;
  std::map<std::string, size_t> position_of;
  for (const IndexLink& link : links) {
    const std::string url = link.url.substr(0, link.url.find('#'));
    Wheel wheel = {.file = PercentDecode(BaseName(url.substr(0, url.find('?')))),
                   .address = place,
                   .sha256 = IsSha256(Lower(link.sha256)) ? Lower(link.sha256) : "",
                   .size = link.size,
                   .yanked = link.yanked,
                   .requires_python = link.requires_python,
                   .uploaded = link.uploaded};
    if (ReadFileName(wheel) != project) continue;
    if (++listed > kMaxProjectFiles)
      return NotAnIndexPage(*page,
                            Format("it lists over {} files of {}", kMaxProjectFiles, project));
    wheel.address.url = ResolveLink(page->url, url);
    if (wheel.address.url.empty()) continue;
    // Some indexes append a line each time that a file is replaced, so the last one is right.
    const auto [position, is_new] = position_of.emplace(wheel.file, wheels.size());
    (is_new ? wheels.emplace_back() : wheels[position->second]) = wheel;
  }
  return wheels;
}

StatusOr<std::vector<Wheel>> ListWheels(const Address& index, const std::string& project) {
  ASSIGN_OR_RETURN(std::vector<Wheel> wheels, ListFiles(index, project, false));
  std::erase_if(wheels, [](const Wheel& wheel) { return wheel.is_source(); });
  return wheels;
}

std::string ReadFileName(Wheel& wheel) {
  const std::string& file = wheel.file;
  if (!IsWord(file, "._+-!")) return "";
  if (!wheel.is_source()) {
    const Strings fields = Split(file, "-");
    if (fields.size() < 5) return "";
    wheel.version = fields[1];
    wheel.platform_tags = fields.back().substr(0, fields.back().size() - 4);
    return ProjectName(fields[0]);
  }
  const size_t dash = file.rfind('-');
  for (const std::string_view ending : {".tar.gz", ".tgz", ".zip"}) {
    if (dash == std::string::npos || !file.ends_with(ending)) continue;
    wheel.version = file.substr(dash + 1, file.size() - ending.size() - dash - 1);
    return ProjectName(file.substr(0, dash));
  }
  return "";
}

}  // namespace gpuform::controller
