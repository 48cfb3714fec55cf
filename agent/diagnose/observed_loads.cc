#include "agent/diagnose/observed_loads.h"

#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using TracedOpen = facts::Trial::Open;

bool UsesCuda(const Binary* binary) {
  return binary != nullptr &&
         (Any(binary->elf.needed(), IsCudaLibrary) || !binary->elf.Section(".nv_fatbin").empty());
}

// Whether the step's error quotes the file that was opened, or something that it lacks.
bool IsQuotedBy(const facts::Trial::Step& step, const LoadAttempt& attempt) {
  const auto is_quoted = [&](std::string_view name) {
    return !name.empty() && StrContains(step.error(), name);
  };
  const std::string name = BaseName(attempt.root);
  // A framework may hide the loader's error, and name only NVIDIA's product or one of its
  // functions.
  if (step.kind() == facts::Trial::Step::BACK_END && IsCudaLibrary(name)) {
    const std::string product = LibraryStem(name).substr(3);
    if (StrContains(Lower(step.error()), product == "cudart" ? "cudaruntime" : product))
      return true;
  }
  return is_quoted(name.starts_with("lib") ? LibraryStem(name) : name) ||
         Any(attempt.load.faults, [&](const LoadFault& fault) {
           return is_quoted(LibraryStem(fault.library)) || is_quoted(fault.symbol.name);
         });
}

class LoadReplay {
 public:
  LoadReplay(SubjectContext& context, const ProcessImage& started)
      : context_(context), started_(started), image_(started) {}

  std::vector<LoadAttempt> Run() && {
    const auto has_suspect = [&](const JudgedStep& judged) {
      return Any(judged.step->opens(), [&](auto& open) { return IsSuspect(judged, open); });
    };
    if (!Any(context_.steps, has_suspect)) return {};
    for (JudgedStep& judged : context_.steps) {
      if (judged.step->began_process()) image_ = started_;
      std::vector<LoadAttempt> attempts = ReplayStep(judged);
      if (judged.HasFailed()) {
        KeepCauses(judged, attempts);
      } else {
        KeepSilentFalls(attempts);
      }
    }
    return std::move(kept_);
  }

 private:
  // Packages look for libraries in many places and under many names, and most misses mean nothing.
  bool IsSuspect(const JudgedStep& judged, const TracedOpen& open) {
    const bool is_path = StrContains(open.name(), "/");
    if (open.succeeded() || (is_path && (!Exists(open.name()) || context_.WasLoaded(open.name()))))
      return false;
    if (judged.HasFailed()) return true;
    return judged.HasLoaded() && is_path &&
           UsesCuda(context_.model.Read(open.name()).value_or(nullptr));
  }

  int IndexOfCaller(const TracedOpen& open) {
    const Binary* caller = context_.model.Read(open.caller()).value_or(nullptr);
    const auto found = std::ranges::find(image_.files(), caller, &LoadedFile::binary);
    return found == image_.files().end() ? 0 : static_cast<int>(found - image_.files().begin());
  }

  std::vector<LoadAttempt> ReplayStep(JudgedStep& judged) {
    std::vector<LoadAttempt> attempts;
    for (const TracedOpen& open : judged.step->opens()) {
      if (open.succeeded()) {
        // The trace does not show RTLD_GLOBAL. An import does not pass it, and any other caller
        // may.
        const int caller = IndexOfCaller(open);
        image_.Open(open.name(), caller != 0, caller);
      } else if (IsSuspect(judged, open)) {
        // Only the last try of a file counts, since its package may have preloaded more meanwhile.
        std::erase_if(attempts, [&](auto& earlier) { return earlier.root == open.name(); });
        LoadAttempt& attempt = attempts.emplace_back(
            LoadAttempt{.root = open.name(), .image = image_, .seen_in = &judged});
        attempt.load = attempt.image.Open(open.name(), false, IndexOfCaller(open));
      }
    }
    for (LoadAttempt& attempt : attempts) {
      std::erase_if(attempt.load.faults, [&](const LoadFault& fault) { return IsExcused(fault); });
    }
    std::erase_if(attempts, [](auto& attempt) { return attempt.load.faults.empty(); });
    return attempts;
  }

  bool IsExcused(const LoadFault& fault) const {
    if (fault.kind == LoadFault::Kind::kSymbol)
      return fault.symbol.name.starts_with("Py") || fault.symbol.name.starts_with("_Py");
    if (fault.kind != LoadFault::Kind::kNotFound) return false;
    // It was found later on, by its path; or it is the driver's, on a host that needs none.
    return image_.Find(fault.library) >= 0 ||
           (IsDriverLibrary(fault.library) && !context_.HasGpu());
  }

  void KeepCauses(const JudgedStep& judged, std::vector<LoadAttempt>& attempts) {
    const facts::Trial::Step& step = *judged.step;
    const bool has_quoted = Any(attempts, [&](auto& one) { return IsQuotedBy(step, one); });
    // A package may catch the loader's error, and fail later for want of what the file defines.
    const bool may_have_caught = !has_quoted && step.missing_module().empty();
    const auto packages = context_.PackagesInFailure(step);
    for (LoadAttempt& attempt : attempts) {
      const bool is_own_file = Contains(packages, context_.python.OwnerOf(attempt.root));
      if (!IsQuotedBy(step, attempt) && !(may_have_caught && is_own_file)) continue;
      attempt.worst = ErrorIf(judged.is_needed);
      kept_.push_back(std::move(attempt));
    }
  }

  void KeepSilentFalls(std::vector<LoadAttempt>& attempts) {
    for (LoadAttempt& attempt : attempts) {
      const Distribution* owner = context_.python.OwnerOf(attempt.root);
      const bool has_other_gpu_code = Any(context_.python.libraries, [&](const auto& library) {
        return library.second >= 0 && &context_.python.distributions[library.second] == owner &&
               context_.WasLoaded(library.first) &&
               UsesCuda(context_.model.Read(library.first).value_or(nullptr));
      });
      if (owner == nullptr || has_other_gpu_code) continue;
      attempt.worst =
          ErrorIf(context_.IsWanted(*owner) && context_.HasGpu() && !AsksForCpu(context_.subject));
      kept_.push_back(std::move(attempt));
    }
  }

  SubjectContext& context_;
  const ProcessImage& started_;
  ProcessImage image_;
  std::vector<LoadAttempt> kept_;
};

bool IsAbout(const v1::Finding& finding, const LoadAttempt& attempt) {
  return Any(attempt.load.faults, [&](const LoadFault& fault) {
    const std::string& name = fault.kind == LoadFault::Kind::kNotFound
                                  ? fault.library
                                  : attempt.File(fault.requester).path;
    return !name.empty() && Involves(finding, Printable(name));
  });
}

// Whether the requirement is of a package that has, or would have, a library in `finding`.
bool WouldHavePrevented(const UnmetRequirement& unmet, const v1::Finding& finding,
                        const PythonEnvironment& python) {
  const Strings words = Split(Lower(finding.subject()), "_.*");
  if (!words.empty() && words[0].starts_with("lib")) {
    const auto is_library = [&](const std::string& word) {
      return word == words[0] || "lib" + word == words[0] || "lib" + word + "lt" == words[0];
    };
    if (Any(Split(unmet.requirement->name, "-"), is_library)) return true;
  }
  return unmet.installed != nullptr && (python.OwnerOf(finding.subject()) == unmet.installed ||
                                        Any(finding.involves(), [&](auto& path) {
                                          return python.OwnerOf(path) == unmet.installed;
                                        }));
}

}  // namespace

std::vector<LoadAttempt> ReplayFailedLoads(SubjectContext& context, const ProcessImage& started) {
  return LoadReplay(context, started).Run();
}

void AddWhatWasSeen(SubjectContext& context, const std::vector<LoadAttempt>& attempts, int mark) {
  auto& findings = *context.findings.report().mutable_findings();
  for (auto finding = findings.begin() + mark; finding != findings.end(); ++finding) {
    for (const LoadAttempt& attempt : attempts) {
      if (attempt.seen_in == nullptr || !IsAbout(*finding, attempt)) continue;
      if (attempt.seen_in->HasFailed()) {
        AddFailedStep(*finding, *attempt.seen_in);
      } else {
        AddDetail(*finding, "tried",
                  Format("{} goes on without its GPU code", context.Owner(attempt.root)));
      }
    }
    if (!Blocks(*finding)) continue;
    Strings wanted;
    for (UnmetRequirement& unmet : context.unmet) {
      if (!WouldHavePrevented(unmet, *finding, context.python)) continue;
      AddDetail(*finding, "unmet", unmet.Text());
      AddOnce(wanted, unmet.Wanted());
      unmet.is_reported = true;
    }
    if (!wanted.empty())
      finding->set_fix(Format("Install {}. Or: {}", Printable(JoinSome(wanted)), finding->fix()));
  }
}

}  // namespace gpuform::agent
