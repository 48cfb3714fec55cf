#include "common/report/text_layout.h"

#include <unistd.h>

#include <map>

#include "common/findings.h"

namespace gpuform {
namespace {

constexpr size_t kTextColumn = 11;

std::string LabelledLine(const std::string& label, const std::string& text) {
  return text.empty() ? ""
                      : Format("    {:6} {}\n", Printable(label), HangingIndent(text, kTextColumn));
}

// A finding can list hundreds of symbols, which only --json gives in full.
std::string DetailLines(const v1::Finding& finding) {
  constexpr size_t kMaxPerLabel = 5;
  std::map<std::string, size_t> counts;
  std::string text;
  for (const v1::Finding::Detail& detail : finding.details()) {
    if (++counts[detail.label()] <= kMaxPerLabel)
      text += LabelledLine(detail.label(), detail.text());
  }
  for (const auto& [label, count] : counts) {
    if (count > kMaxPerLabel)
      text += LabelledLine(label, Format("{} more, which --json lists", count - kMaxPerLabel));
  }
  return text;
}

// What a playbook's `accept` must name to waive the finding.
std::string WaiverLine(const v1::Finding& finding) {
  if (!InfoOf(finding).is_waivable || finding.subject().empty() || IsCausedByDrift(finding))
    return "";
  return LabelledLine("waiver", Format("id: {}, subject: {}", finding.id(), finding.subject()));
}

Tone ToneOf(const v1::Finding& finding) {
  if (Blocks(finding)) return Tone::kBad;
  const bool is_minor = !finding.waived().empty() || finding.severity() == v1::Finding::INFO;
  return is_minor ? Tone::kQuiet : Tone::kUnsure;
}

Tone ToneOf(const v1::ServiceHealth::Answer& answer) {
  if (answer.word() == v1::ServiceHealth::Answer::YES) return Tone::kGood;
  return answer.word() == v1::ServiceHealth::Answer::NO ? Tone::kBad : Tone::kUnsure;
}

std::string Heading(const v1::Finding& finding, bool color) {
  const bool waived = !finding.waived().empty();
  const Tone tone = ToneOf(finding);
  const std::string word = Lower(v1::Finding::Severity_Name(finding.severity()));
  return Format("  {}  {}  {}{}\n", Colorize(color, tone, waived ? "waived" : word),
                Printable(finding.id()), HangingIndent(finding.summary(), kTextColumn),
                finding.preexisting() ? " (not from this change)" : "");
}

// The root cause under which `effect` is shown, or null if it is a root itself. Of several, it is
// the last that affects the same services, so that the effect is shown once.
const v1::Finding* RootOf(const v1::Finding& effect, const v1::Report& report) {
  const v1::Finding* root = nullptr;
  for (const v1::Finding& finding : report.findings()) {
    if (!Contains(effect.caused_by(), finding.id()) || !finding.caused_by().empty() ||
        !finding.waived().empty() || finding.severity() > effect.severity()) {
      continue;
    }
    const bool related = finding.affects().empty() || Any(effect.affects(), [&](const auto& one) {
                           return Contains(finding.affects(), one);
                         });
    if (related || root == nullptr) root = &finding;
  }
  return root;
}

}  // namespace

bool UsesColor(int fd) {
  return isatty(fd) != 0 && Environment("TERM") != "dumb" && Environment("NO_COLOR").empty();
}

std::string Colorize(bool color, Tone tone, const std::string& text) {
  return color ? Format("\x1b[{}m{}\x1b[0m", static_cast<int>(tone), text) : text;
}

std::string HangingIndent(const std::string& text, size_t column) {
  return Join(Split(Printable(text), "\n"), "\n" + std::string(column, ' '));
}

void AddToGroup(Groups& groups, const std::string& key, const std::string& member) {
  auto same =
      std::find_if(groups.begin(), groups.end(), [&](auto& one) { return one.first == key; });
  if (same == groups.end()) same = groups.insert(same, {key, {}});
  same->second.push_back(member);
}

Strings FindingBlocks(const v1::Report& report, bool color) {
  std::vector<std::pair<const v1::Finding*, const v1::Finding*>> effects;
  std::vector<const v1::Finding*> roots;
  for (const v1::Finding& finding : report.findings()) {
    const v1::Finding* root = RootOf(finding, report);
    if (root == nullptr) {
      roots.push_back(&finding);
    } else {
      effects.emplace_back(root, &finding);
    }
  }
  Strings blocks;
  for (size_t i = 0; i < roots.size(); ++i) {
    const v1::Finding& root = *roots[i];
    std::string& text = blocks.emplace_back(Heading(root, color));
    if (!root.waived().empty()) {
      text += LabelledLine("reason", root.waived());
      continue;
    }
    text += DetailLines(root);
    text += LabelledLine("cause", root.cause());
    for (const auto& [cause, effect] : effects) {
      if (cause == &root) text += LabelledLine("so", effect->summary());
    }
    text += LabelledLine("hits", Join(root.affects()));
    // One command repairs many kinds of drift, so show it only after the last of them.
    const bool repeats = IsDrift(root) && i + 1 < roots.size() && roots[i + 1]->fix() == root.fix();
    if (!repeats) text += LabelledLine("fix", root.fix());
    text += WaiverLine(root);
    for (const auto& [cause, effect] : effects) {
      if (cause == &root && Blocks(*effect) && !InfoOf(*effect).is_transient)
        text += WaiverLine(*effect);
    }
  }
  return blocks;
}

std::string ServicesText(const v1::Report& report, bool color) {
  using Answer = v1::ServiceHealth::Answer;
  std::string text;
  const auto add = [&](const char* question, const Answer& answer) {
    const Tone tone = ToneOf(answer);
    text += Format("    {:20}{}  {:5}  {}\n", question,
                   Colorize(color, tone, Format("{:7}", Lower(Answer::Word_Name(answer.word())))),
                   answer.tried() ? "tried" : "read", HangingIndent(answer.why(), 40));
  };
  for (const v1::ServiceHealth& service : report.services()) {
    text += Printable(Format("  {}, as {}{}{}\n", service.name(), service.user(),
                             service.python().empty() ? "" : ", in " + service.python(),
                             service.toolkit().empty() ? "" : ", with " + service.toolkit()));
    add("serving now", service.serving());
    add("survives a restart", service.survives_restart());
    add("survives a reboot", service.survives_reboot());
  }
  return text;
}

}  // namespace gpuform
