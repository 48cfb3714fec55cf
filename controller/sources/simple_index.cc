#include "controller/sources/simple_index.h"

#include <nlohmann/json.hpp>

#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform {
namespace {

constexpr char kAccept[] = "application/vnd.pypi.simple.v1+json, text/html;q=0.1";

struct Link {
  std::string url;
  std::string sha256;
  uint64_t size = 0;
  bool yanked = false;
};

StatusOr<std::vector<Link>> JsonLinks(const Page& page) {
  std::vector<Link> links;
  try {
    const auto listing = nlohmann::json::parse(page.body);
    for (const auto& file : listing.at("files")) {
      const auto yanked = file.value("yanked", nlohmann::json(false));
      const auto size = file.value("size", nlohmann::json());
      links.push_back({file.at("url"),
                       file.value("hashes", nlohmann::json::object()).value("sha256", ""),
                       size.is_number_unsigned() ? size.get<uint64_t>() : 0,
                       yanked.is_string() || yanked == true});
    }
  } catch (const nlohmann::json::exception& error) {
    return Corrupt("{} is not a page of a package index: {}", RedactUrl(page.url), error.what());
  }
  return links;
}

std::vector<Link> HtmlLinks(const Page& page) {
  std::vector<Link> links;
  // Split at "<" alone: an attribute's value may hold a bare ">".
  for (const std::string& tag : Split(page.body, "<")) {
    const std::string lower = Lower(tag);
    const size_t href = lower.find("href=");
    if (!GlobMatches("a[ \t\r\n]*", lower) || href == std::string::npos) continue;
    const Strings rest = Split(tag.substr(href + 5), "\"' >");
    if (rest.empty()) continue;
    std::string url = rest[0];
    for (size_t at = 0; (at = url.find("&amp;", at)) != std::string::npos;) url.erase(++at, 4);
    const size_t hash = url.find("#sha256=");
    links.push_back({url, hash == std::string::npos ? "" : url.substr(hash + 8, 64), 0,
                     Mentions(lower, "data-yanked")});
  }
  return links;
}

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

std::string NormalizeProject(const std::string& name) {
  return Join(Split(Lower(name), "-_."), "-");
}

StatusOr<std::vector<Wheel>> ListWheels(const Address& index, const std::string& project) {
  Address address = index;
  address.url += project + "/";
  const std::string folder = LocalPath(index.url);
  const auto page = folder.empty() ? GetPage(address, kAccept) : FolderPage(folder, project);
  std::vector<Wheel> wheels;
  if (absl::IsNotFound(page.status())) return wheels;
  RETURN_IF_ERROR(page.status());
  ASSIGN_OR_RETURN(const std::vector<Link> links,
                   Trim(page->body).starts_with('{') ? JsonLinks(*page) : HtmlLinks(*page));
  for (const Link& link : links) {
    const std::string url = link.url.substr(0, link.url.find('#'));
    const std::string file = DecodePercents(BaseName(url.substr(0, url.find('?'))));
    const Strings fields = Split(file, "-");
    if (!file.ends_with(".whl") || !IsWord(file, "._+-!") || fields.size() < 5 ||
        NormalizeProject(fields[0]) != project) {
      continue;
    }
    address.url = ResolveLink(page->url, url);
    if (address.url.empty()) continue;
    wheels.push_back({file, fields[1], fields.back().substr(0, fields.back().size() - 4), address,
                      IsSha256(Lower(link.sha256)) ? Lower(link.sha256) : "", link.size,
                      link.yanked});
  }
  return wheels;
}

}  // namespace gpuform
