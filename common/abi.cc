#include "common/abi.h"

#include <cxxabi.h>

#include <array>
#include <cstdlib>

namespace gpuform {
namespace {

constexpr size_t kLongestName = 4096;
constexpr size_t kMaxCandidates = 2000;

void ReplaceAll(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
}

// The same text under either of libstdc++'s string ABIs.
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

int Nesting(char c) {
  return StrContains("(<[{", {&c, 1}) ? 1 : StrContains(")>]}", {&c, 1}) ? -1 : 0;
}

Signature Parse(const std::string& demangled) {
  const std::string text = WithoutStringAbi(demangled);
  const size_t close = text.rfind(')');
  if (close == std::string::npos) return {text};
  Signature signature = {.qualifiers = std::string(Trim(text.substr(close + 1)))};
  size_t end = close;
  int depth = 0;
  for (size_t i = close; i-- > 0;) {
    depth -= Nesting(text[i]);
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
std::string LastWord(const std::string& name) {
  std::string bare;
  int depth = 0;
  for (const char c : name.substr(0, name.find("::operator"))) {
    if (depth == 0 && Nesting(c) == 0) bare += c;
    depth += Nesting(c);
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
          Format("The library's takes {}, not {}, and they part at parameter {}",
                 Count(b.size(), "parameter"), a.size(), same + 1)};
}

std::string WithVersion(const ElfSymbol& symbol) {
  return Demangle(symbol.name) + (symbol.version.empty() ? "" : Format("@{}", symbol.version));
}

class Search {
 public:
  explicit Search(const ElfSymbol& missing)
      : missing_(missing),
        needs_(Demangle(missing.name)),
        signature_(Parse(needs_)),
        is_cpp_(needs_ != missing.name),
        word_(LastWord(signature_.name)),
        sign_(is_cpp_ ? Format("{}{}", word_.size(), word_) : WithoutRevision(missing.name)) {}

  void Consider(const ElfSymbol& other, size_t provider) {
    using Kind = Relative::Kind;
    if (!StrContains(other.name, sign_)) return;
    const auto offer = [&](Kind kind, size_t distance, const std::string& difference) {
      if (best_ && std::pair(best_->kind, distance_) <= std::pair(kind, distance)) return;
      const bool versions = kind == Kind::kVersion;
      best_ = {kind, provider, versions ? WithVersion(missing_) : needs_,
               versions ? WithVersion(other) : Demangle(other.name), difference};
      distance_ = distance;
    };
    if (other.name == missing_.name) return offer(Kind::kVersion, 0, "The symbol version differs");
    if (!is_cpp_) {
      if (WithoutRevision(other.name) != sign_) return;
      // The one that sorts nearest, so that 12_3 is shown for 12_4 and not 12_0.
      const int gap = std::abs(other.name.back() - missing_.name.back());
      return offer(Kind::kRevision, gap, "The library has only another revision of it");
    }
    const bool same_scope = OuterScope(other.name) == OuterScope(missing_.name);
    if (++examined_[same_scope] > kMaxCandidates) return;
    const std::string text = Demangle(other.name);
    const Signature has = Parse(text);
    if (WithoutStringAbi(text) == WithoutStringAbi(needs_)) {
      if (text == needs_) return;
      const bool newer = StrContains(needs_, "cxx11");
      offer(Kind::kStringAbi, 0,
            Format("The std::string ABI differs: it was built with _GLIBCXX_USE_CXX11_ABI={}, and "
                   "the library with {}",
                   newer ? 1 : 0, newer ? 0 : 1));
    } else if (has.name == signature_.name) {
      const auto [distance, difference] = CompareParameters(signature_, has);
      offer(Kind::kParameters, distance, difference);
    } else if (same_scope && LastWord(has.name) == word_ && word_.size() > 8 &&
               has.parameters == signature_.parameters) {
      offer(Kind::kMoved, has.name.size(), "It is in another namespace, class or template");
    }
  }

  const std::optional<Relative>& best() const { return best_; }

 private:
  const ElfSymbol& missing_;
  const std::string needs_;
  const Signature signature_;
  const bool is_cpp_;
  const std::string word_;
  // What any relative's mangled name contains.
  const std::string sign_;
  std::optional<Relative> best_;
  size_t distance_ = 0;
  std::array<size_t, 2> examined_{};
};

}  // namespace

std::string Demangle(std::string_view name) {
  std::string text(name);
  if (!name.starts_with("_Z") || name.size() > kLongestName) return text;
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

std::optional<Relative> NearestRelative(const ElfSymbol& missing,
                                        const std::vector<const ElfFile*>& providers) {
  Search search(missing);
  for (size_t i = 0; i < providers.size(); ++i) {
    providers[i]->ForEachExport([&](const ElfSymbol& other) { search.Consider(other, i); });
  }
  return search.best();
}

}  // namespace gpuform
