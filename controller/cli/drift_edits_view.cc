#include "controller/cli/drift_edits_view.h"

#include "common/json_limits.h"
#include "common/report/json.h"
#include "controller/playbook/yaml.h"

namespace gpuform::controller {
namespace {

using Edit = v1::Drift::Edit;

std::optional<Yaml> ValueOf(const Yaml& map, const std::string& key) {
  if (!map.is_map()) return std::nullopt;
  for (const auto& [name, value] : map.Pairs()) {
    if (name.Text() == key) return value;
  }
  return std::nullopt;
}

// `key` is a map's key, or FIELD=VALUE for the entry of a list that has that value.
std::optional<Yaml> ChildAt(const Yaml& from, const std::string& key) {
  const size_t equals = key.find('=');
  if (equals == std::string::npos) return ValueOf(from, key);
  for (const Yaml& entry : from.List()) {
    const std::string text =
        ValueOf(entry, key.substr(0, equals)).value_or(entry).Text().value_or("");
    // A unit may be written without its suffix.
    if (text == key.substr(equals + 1) || text + ".service" == key.substr(equals + 1)) return entry;
  }
  return std::nullopt;
}

// The file and line of the deepest of the edit's keys that the playbook has.
std::string PlaceOfEdit(const Edit& edit, Yaml place) {
  for (const std::string& key : edit.keys()) {
    const auto next = ChildAt(place, key);
    if (!next) break;
    place = *next;
  }
  return place.Where();
}

// The keys as YAML, and below them the line that comes or goes.
std::string EditAsDiff(const Edit& edit) {
  std::string text;
  std::string indent;
  const bool sets = edit.action() == Edit::SET || edit.value().empty();
  const char sign = edit.action() == Edit::REMOVE ? '-' : '+';
  for (int i = 0; i < edit.keys_size(); ++i, indent += "  ") {
    const std::string& key = edit.keys(i);
    const size_t equals = key.find('=');
    const bool last = sets && i + 1 == edit.keys_size();
    text += Format("{} {}{}{}\n", last ? sign : ' ', indent,
                   equals == std::string::npos
                       ? key + ":"
                       : Format("- {}: {}", key.substr(0, equals), key.substr(equals + 1)),
                   last && !edit.value().empty() ? " " + edit.value() : "");
  }
  return sets ? text : Format("{}{} {}- {}\n", text, sign, indent, edit.value());
}

Json EditJson(const Edit& edit, const std::string& place, const v1::Drift& drift) {
  const Json value =
      CheckJsonLimits(edit.value()).ok() ? Json::parse(edit.value(), nullptr, false) : Json();
  return {{"action", Lower(Edit::Action_Name(edit.action()))},
          {"keys", StringList(edit.keys())},
          {"value", value.is_discarded() ? Json() : value},
          {"where", OrNull(place)},
          {"drift", drift.summary()}};
}

}  // namespace

StatusOr<int> PrintEdits(const HostDrift& host, const std::string& playbook,
                         const Console& console) {
  Problems problems(playbook);
  std::optional<Yaml> file;
  if (!playbook.empty()) {
    ASSIGN_OR_RETURN(file, Yaml::Load(problems));
  }
  const std::string& name = host.state.report().playbook();
  std::string text;
  Json edits = Json::array();
  Strings left;
  for (const v1::Drift& drift : host.state.drifts()) {
    if (drift.edits().empty()) {
      left.push_back(drift.summary());
      continue;
    }
    text += Format("\n# {}\n", drift.summary());
    if (drift.breaks()) text += Format("# But as it is, {}\n", drift.consequence());
    for (const Edit& edit : drift.edits()) {
      const std::string place = file ? PlaceOfEdit(edit, *file) : "";
      text += (place.empty() ? "" : Format("# {}\n", place)) + EditAsDiff(edit);
      edits.push_back(EditJson(edit, place, drift));
    }
  }
  if (!edits.empty()) {
    text = Format(
        "To keep what {} has, change the playbook '{}' like this, and apply it.\n"
        "A line for a package takes the place of any that the list has for it. A package that\n"
        "another one needs cannot be removed. `gpuform plan` lists any edited files that would be "
        "lost.\n{}",
        host.host, name, text);
  }
  for (const std::string& summary : left)
    text += Format("{}No playbook can say this: {}\n", text.empty() ? "" : "\n", summary);
  if (host.state.drifts().empty()) text = Format("{} has not drifted\n", host.host);
  console.Print(
      Printable(text),
      {{"host", host.host}, {"playbook", OrNull(name)}, {"edits", edits}, {"left", left}});
  return left.empty() ? 0 : 1;
}

}  // namespace gpuform::controller
