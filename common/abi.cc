#include "common/abi.h"

#include <cxxabi.h>

#include <array>
#include <cstdlib>

namespace gpuform {
namespace {

constexpr size_t kMaxMangledBytes = 4096;
// Demangling is slow, so only this many candidates are examined inside the symbol's own scope, and
// as many outside it.
constexpr size_t kMaxCandidates = 2000;

void ReplaceAll(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
}

// Normalises a demangled name, so that it is the same under both of libstdc++'s string ABIs.
std::string WithoutStringAbi(std::string text) {
  ReplaceAll(text, "std::__cxx11::", "std::");
  ReplaceAll(text, "[abi:cxx11]", "");
  ReplaceAll(text, " >", ">");
  return text;
}

struct Signature {
  std::string name;
  Strings parameters;
  // Such as "const".
  std::string qualifiers;
};

// 1 for an opening bracket of any kind, -1 for a closing one, and otherwise 0.
int NestingChange(char c) {
  if (StrContains("(<[{", {&c, 1})) return 1;
  return StrContains(")>]}", {&c, 1}) ? -1 : 0;
}

// Splits from the right, since the name can have brackets and commas too.
Signature ParseSignature(const std::string& demangled) {
  const std::string text = WithoutStringAbi(demangled);
  const size_t close = text.rfind(')');
  if (close == std::string::npos) return {text};
  Signature signature = {.qualifiers = std::string(Trim(text.substr(close + 1)))};
  size_t end = close;
  int depth = 0;
  for (size_t i = close; i-- > 0;) {
    depth -= NestingChange(text[i]);
    if (depth > 0 || (depth == 0 && text[i] != ',')) continue;
    const std::string parameter(Trim(text.substr(i + 1, end - i - 1)));
    if (!parameter.empty()) signature.parameters.insert(signature.parameters.begin(), parameter);
    end = i;
    if (depth < 0) break;
  }
  signature.name = text.substr(0, end);
  return signature;
}

// "resize" for "void ns::Tensor<float>::resize<int>".
std::string UnqualifiedName(const std::string& name) {
  std::string bare;
  int depth = 0;
  for (const char c : name.substr(0, name.find("::operator"))) {
    if (depth == 0 && NestingChange(c) == 0) bare += c;
    depth += NestingChange(c);
  }
  const Strings words = Split(bare, ": ~");
  return words.empty() ? "" : words.back();
}

// "cuMemAlloc" for "cuMemAlloc_v2", and "__nvJitLinkAddData" for "__nvJitLinkAddData_12_4".
std::string_view WithoutRevision(std::string_view name) {
  std::string_view bare = name.substr(0, name.find_last_not_of("0123456789_") + 1);
  if (bare.size() == name.size()) return name;
  if (bare.ends_with("_v")) bare.remove_suffix(2);
  return name[bare.size()] == '_' ? bare : name;
}

// How many parameters differ, and a sentence that says which.
std::pair<size_t, std::string> CompareParameters(const Signature& needs, const Signature& has) {
  const Strings& a = needs.parameters;
  const Strings& b = has.parameters;
  if (a.size() == b.size()) {
    Strings numbers;
    Strings pairs;
    for (size_t i = 0; i < a.size(); ++i) {
      if (a[i] == b[i]) continue;
      numbers.push_back(std::to_string(i + 1));
      pairs.push_back(Format("{} against {}", a[i], b[i]));
    }
    if (numbers.empty()) return {0, "Only one of them is const, or takes a reference"};
    return {numbers.size(), Format(fmt::runtime(numbers.size() == 1 ? "Parameter {} differs ({})"
                                                                    : "Parameters {} differ ({})"),
                                   Join(numbers), Join(pairs, "; "))};
  }
  const size_t same = std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
  return {std::max(a.size(), b.size()) - same,
          Format("The library's takes {}, not {}, and they first differ at parameter {}",
                 Count(b.size(), "parameter"), a.size(), same + 1)};
}

std::string WithVersion(const ElfSymbol& symbol) {
  return Demangle(symbol.name) + (symbol.version.empty() ? "" : Format("@{}", symbol.version));
}

// Is shown exported symbols one at a time, and keeps the one that is closest to a missing symbol.
class SimilarSymbolSearch {
 public:
  explicit SimilarSymbolSearch(const ElfSymbol& missing)
      : missing_(missing),
        needs_(Demangle(missing.name)),
        signature_(ParseSignature(needs_)),
        is_cpp_(needs_ != missing.name),
        unqualified_name_(UnqualifiedName(signature_.name)),
        common_text_(is_cpp_ ? Format("{}{}", unqualified_name_.size(), unqualified_name_)
                             : WithoutRevision(missing.name)) {}

  void Consider(const ElfSymbol& other, size_t provider) {
    if (!StrContains(other.name, common_text_)) return;
    if (other.name == missing_.name) {
      KeepIfCloser(other, provider, Kind::kVersion, 0, "The symbol version differs");
    } else if (is_cpp_) {
      ConsiderCppName(other, provider);
    } else if (WithoutRevision(other.name) == common_text_) {
      // The nearest revision, so that 12_3 is shown for 12_4 and not 12_0.
      const int gap = std::abs(other.name.back() - missing_.name.back());
      KeepIfCloser(other, provider, Kind::kRevision, gap,
                   "The library has only another revision of it");
    }
  }

  const std::optional<SimilarSymbol>& best() const { return best_; }

 private:
  using Kind = SimilarSymbol::Kind;

  void ConsiderCppName(const ElfSymbol& other, size_t provider) {
    const bool same_scope = OuterScope(other.name) == OuterScope(missing_.name);
    if (++examined_[same_scope] > kMaxCandidates) return;
    const std::string text = Demangle(other.name);
    const Signature has = ParseSignature(text);
    if (WithoutStringAbi(text) == WithoutStringAbi(needs_)) {
      if (text == needs_) return;
      const bool newer = StrContains(needs_, "cxx11");
      KeepIfCloser(other, provider, Kind::kStringAbi, 0,
                   Format("The std::string ABI differs: it was built with "
                          "_GLIBCXX_USE_CXX11_ABI={}, and the library with {}",
                          newer ? 1 : 0, newer ? 0 : 1));
    } else if (has.name == signature_.name) {
      const auto [distance, difference] = CompareParameters(signature_, has);
      KeepIfCloser(other, provider, Kind::kParameters, distance, difference);
    } else if (same_scope && LooksMoved(has)) {
      KeepIfCloser(other, provider, Kind::kMoved, has.name.size(),
                   "It is in another namespace, class or template");
    }
  }

  // A short name, such as "size", is too common to be evidence of a move.
  bool LooksMoved(const Signature& has) const {
    return unqualified_name_.size() > 8 && UnqualifiedName(has.name) == unqualified_name_ &&
           has.parameters == signature_.parameters;
  }

  // `distance` orders the candidates of one kind.
  void KeepIfCloser(const ElfSymbol& other, size_t provider, Kind kind, size_t distance,
                    const std::string& difference) {
    if (best_ && std::pair(best_->kind, distance_) <= std::pair(kind, distance)) return;
    const bool shows_versions = kind == Kind::kVersion;
    best_ = {kind, provider, shows_versions ? WithVersion(missing_) : needs_,
             shows_versions ? WithVersion(other) : Demangle(other.name), difference};
    distance_ = distance;
  }

  const ElfSymbol& missing_;
  const std::string needs_;
  const Signature signature_;
  const bool is_cpp_;
  const std::string unqualified_name_;
  // Text that the mangled name of any similar symbol contains: a cheap first filter.
  const std::string common_text_;
  std::optional<SimilarSymbol> best_;
  size_t distance_ = 0;
  std::array<size_t, 2> examined_{};
};

}  // namespace

std::string Demangle(std::string_view name) {
  std::string text(name);
  if (!name.starts_with("_Z") || name.size() > kMaxMangledBytes) return text;
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(text.c_str(), nullptr, nullptr, nullptr), &std::free);
  if (!demangled) return text;
  text = demangled.get();
  ReplaceAll(text, "basic_string<char, std::char_traits<char>, std::allocator<char> >", "string");
  return text;
}

std::string OuterScope(std::string_view name) {
  if (!name.starts_with("_Z")) return "";
  // Past the marks of a vtable, of type information and of a const method.
  const size_t start = name.find_first_not_of("TVISNKRO", 2);
  if (start == std::string_view::npos || !StrContains(name.substr(0, start), "N")) return "";
  const size_t end = std::min(name.find_first_not_of("0123456789", start), name.size());
  return std::string(name.substr(end, ParseNumber(name.substr(start, end - start)).value_or(0)));
}

std::optional<SimilarSymbol> FindSimilarSymbol(const ElfSymbol& missing,
                                               const std::vector<const ElfFile*>& providers) {
  SimilarSymbolSearch search(missing);
  for (size_t i = 0; i < providers.size(); ++i) {
    providers[i]->ForEachExport([&](const ElfSymbol& other) { search.Consider(other, i); });
  }
  return search.best();
}

}  // namespace gpuform
