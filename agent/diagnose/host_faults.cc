// Finds what a service needs of its host and does not get, as service.host: shared memory, locked
// memory, folders to write in, and a network for what it downloads.
#include <sys/statvfs.h>
#include <unistd.h>

#include "agent/diagnose/subject_faults.h"
#include "agent/inspect/jit_caches.h"
#include "agent/inspect/shell_script.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// NCCL takes about this much of /dev/shm for each rank, before the server's own queues.
constexpr uint64_t kSharedMemoryPerRank = 32 << 20;
// What NCCL's manual recommends.
constexpr uint64_t kRecommendedSharedMemory = 1 << 30;

// The value of the last of `flags` in the subject's command line, or "".
std::string FlagValue(const facts::Subject& subject, std::string_view flags) {
  const Strings names = Split(flags, " ");
  std::string value;
  bool is_next = false;
  for (const std::string& word : subject.arguments()) {
    if (std::exchange(is_next, false)) value = word;
    const size_t equals = word.find('=');
    if (!word.starts_with('-') || !Contains(names, Join(Split(word.substr(0, equals), "_"), "-")))
      continue;
    is_next = equals == std::string::npos;
    if (!is_next) value = word.substr(equals + 1);
  }
  return value;
}

uint64_t CountInFlag(const facts::Subject& subject, std::string_view flags) {
  constexpr uint64_t kMax = 1024;
  return std::clamp<uint64_t>(ParseNumber(FlagValue(subject, flags)).value_or(1), 1, kMax);
}

uint64_t HostsOf(const facts::Subject& subject) { return CountInFlag(subject, "--nnodes"); }

// How many processes of it on this host work together, each with a GPU.
uint64_t RanksOf(const facts::Subject& subject) {
  const uint64_t all = CountInFlag(subject, "--tensor-parallel-size -tp --tp-size --tp") *
                       CountInFlag(subject, "--pipeline-parallel-size -pp --pp-size");
  return std::max(all / HostsOf(subject), CountInFlag(subject, "--nproc-per-node"));
}

void CheckSharedMemory(SubjectContext& context) {
  const uint64_t ranks = RanksOf(context.subject);
  struct statvfs info{};
  if (ranks < 2 || statvfs("/dev/shm", &info) != 0 || info.f_blocks == 0) return;
  const uint64_t size = info.f_blocks * info.f_frsize;
  if (size >= kRecommendedSharedMemory) return;
  const bool is_container = !context.machine.container().empty() || !context.subject.root().empty();
  context.findings.Add(
      ErrorIf(size <= ranks * kSharedMemoryPerRank), FindingId::kServiceHost, "/dev/shm",
      Format("/dev/shm has {}, too little for {} GPUs that work together", HumanBytes(size), ranks),
      "NCCL and the server's workers exchange data there. When it is full, they fail with a "
      "\"system error\" or a bus error.",
      is_container ? "Start the container with --shm-size=16g, or --ipc=host."
                   : "mount -o remount,size=16g /dev/shm, and give it that size in /etc/fstab.");
}

void CheckLockedMemory(SubjectContext& context) {
  const facts::Subject& subject = context.subject;
  // Root's CAP_IPC_LOCK lifts the limit.
  if (!subject.unit().has_locked_memory() || subject.user().uid() == 0) return;
  const bool uses_rdma = HostsOf(subject) > 1 && context.Variable("NCCL_IB_DISABLE") != "1" &&
                         !Glob("/sys/class/infiniband/*").empty();
  if (!uses_rdma && !Contains(subject.arguments(), "--mlock")) return;
  if (subject.unit().locked_memory() >= kRecommendedSharedMemory) return;
  context.findings.Add(
      kWarning, FindingId::kServiceHost, "LimitMEMLOCK",
      Format("{} may lock only {} of memory", subject.name(),
             HumanBytes(subject.unit().locked_memory())),
      uses_rdma ? "NCCL locks its buffers to reach the other hosts over RDMA, and ibv_reg_mr fails "
                  "at that limit."
                : "With --mlock it locks the whole model. At that limit it goes on without, and "
                  "can be swapped out.",
      "Give the unit LimitMEMLOCK=infinity. /etc/security/limits.conf does not apply to services.");
}

std::string NearestExisting(std::string path) {
  while (!Exists(path) && path != Parent(path)) path = Parent(path);
  return path;
}

std::string ThroughLinks(const std::string& path) {
  const std::string existing = NearestExisting(path);
  return existing == "/" ? path
                         : RealPath(existing).value_or(existing) + path.substr(existing.size());
}

bool CannotWrite(const facts::Subject& subject, const std::string& folder) {
  const bool is_made_for_it =
      Any(subject.unit().isolation().made(), [&](auto& made) { return IsWithin(folder, made); });
  if (is_made_for_it || StrContains(folder, kUnknownText)) return false;
  if (IsReadOnlyForUnit(subject, ThroughLinks(folder))) return true;
  if (access(NearestExisting(folder).c_str(), W_OK) == 0) return false;
  // Only the subject's own user can tell, and root needs no permission.
  return errno == EROFS || (geteuid() != 0 && geteuid() == subject.user().uid());
}

std::string SourceOf(const SubjectContext& context, const std::string& package, const char* file) {
  const std::string folder = context.python.PackageFolder(package);
  return folder.empty() ? "" : ReadFile(folder + file, 1 << 20).value_or("");
}

void CheckCacheFolders(SubjectContext& context) {
  const std::string& server = context.workload.server();
  // CacheFolders lists SGLang's places last.
  const bool are_moved =
      StrContains(SourceOf(context, "sglang", "/srt/environ.py"), "TRITON_CACHE_DIR");
  std::map<std::string, std::string> folders;
  for (const facts::Cache& cache : CacheFolders(context.subject)) {
    if (are_moved || !folders.contains(cache.owner())) folders[cache.owner()] = cache.folder();
  }
  for (const auto& [owner, is_used] :
       {std::pair("FlashInfer", !context.workload.flashinfer_version().empty()),
        {"Triton", !server.empty() && context.python.Find("triton") != nullptr},
        {"vLLM", server == "vllm"}}) {
    const std::string& folder = folders[owner];
    // A home that cannot be written is one cause, however many caches are in it.
    const bool is_known = Any(context.findings.all(), [&](const v1::Finding& one) {
      return one.id() == FindingId::kServiceHost &&
             NearestExisting(one.subject()) == NearestExisting(folder);
    });
    if (is_used && !is_known && CannotWrite(context.subject, folder))
      ReportUnwritable(context, folder, owner, kError);
  }
}

// FlashInfer runs its prebuilt kernels, the cubins, only on SM 10.x.
bool RunsFlashInferCubins(const facts::Machine& machine) {
  return Any(machine.capabilities(), [](uint32_t gpu) { return gpu / 10 == 10; });
}

void CheckCubinFolder(SubjectContext& context) {
  const std::string package = context.python.PackageFolder("flashinfer_cubin");
  if (package.empty() ||
      !StrContains(SourceOf(context, "flashinfer", "/jit/cubin_loader.py"), "def ensure_symlink"))
    return;
  // Whichever of the variable and the package this release looks at first is the one that it uses.
  const std::string source = SourceOf(context, "flashinfer", "/jit/env.py");
  const size_t choice = source.find("def _get_cubin_dir");
  const bool heeds_variable = source.find("\"FLASHINFER_CUBIN_DIR\"", choice) <
                              source.find("has_flashinfer_cubin()", choice);
  std::string folder = heeds_variable ? context.Variable("FLASHINFER_CUBIN_DIR") : "";
  if (folder.empty()) folder = package + "/cubins";
  if (!CannotWrite(context.subject, folder)) return;
  v1::Finding& finding = ReportUnwritable(context, folder, "FlashInfer",
                                          ErrorIf(RunsFlashInferCubins(context.machine)));
  finding.set_cause(finding.cause() +
                    " It makes links there before it builds a module for SM 10.x.");
  finding.set_fix(
      Format("Let {} write that folder, or remove flashinfer-cubin so that FlashInfer downloads "
             "into its cache.",
             Printable(context.subject.user().name())));
}

// The Hugging Face repository that the server is told to load, or "".
std::string HubModelOf(const facts::Subject& subject) {
  std::string model = FlagValue(subject, "--model --model-path");
  const auto serve = std::ranges::find(subject.arguments(), "serve");
  if (model.empty() && subject.arguments().end() - serve > 1) model = serve[1];
  const bool is_name =
      IsWord(model, "._-/") && Split(model, "/").size() == 2 && !GlobMatches("[-./]*", model);
  return is_name && !Exists(subject.working_directory() + "/" + model) ? model : "";
}

bool IsInHubCache(const SubjectContext& context, const std::string& model) {
  const std::string home = context.Variable("HOME");
  const std::string name = "/models--" + Join(Split(model, "/"), "--");
  return Any(
      Strings{FlagValue(context.subject, "--download-dir"), context.Variable("HF_HUB_CACHE"),
              context.Variable("HUGGINGFACE_HUB_CACHE"), context.Variable("HF_HOME") + "/hub",
              context.Variable("XDG_CACHE_HOME") + "/huggingface/hub",
              home + "/.cache/huggingface/hub"},
      [&](const std::string& cache) { return IsFolder(cache + name) || errno == EACCES; });
}

void CheckDownloads(SubjectContext& context) {
  const facts::Subject& subject = context.subject;
  const facts::Setting& setting = subject.unit().no_network();
  const bool is_cut_off = subject.unit().has_no_network();
  const std::string why =
      is_cut_off ? Format("{} ({}) takes the network from it.", setting.name(), setting.origin())
                 : NameAndOrigin(subject.environment(), "HF_HUB_OFFLINE") + " forbids that.";
  const std::string model = context.workload.server().empty() ? "" : HubModelOf(subject);
  if ((is_cut_off || context.Variable("HF_HUB_OFFLINE") == "1") && !model.empty() &&
      !IsInHubCache(context, model)) {
    context.findings.Add(
        ErrorIf(!subject.unit().has_preparation()), FindingId::kServiceHost, model,
        Format("{} must download the model {}, and cannot", subject.name(), model),
        "The model is not in its Hugging Face cache. " + why,
        "Download it beforehand as that user, or give the server the model's folder.");
  }
  const bool lacks_cubins = !context.workload.flashinfer_version().empty() &&
                            context.python.Find("flashinfer-cubin") == nullptr &&
                            context.Variable("FLASHINFER_CUBIN_DIR").empty() &&
                            !Any(CacheFolders(subject), [](auto& cache) {
                              return !Glob(cache.folder() + "/cubins/*").empty();
                            });
  const bool has_blackwell =
      Any(context.machine.capabilities(), [](uint32_t gpu) { return gpu >= kFirstBlackwell; });
  if (!is_cut_off || !lacks_cubins || !has_blackwell) return;
  context.findings.Add(
      ErrorIf(RunsFlashInferCubins(context.machine)), FindingId::kServiceHost, "flashinfer-cubin",
      Format("FlashInfer downloads kernels at first use, and {} has no network", subject.name()),
      "It fetches its prebuilt kernels for SM 10.x when a request first needs them. " + why,
      Format("Install flashinfer-cubin=={}.", context.workload.flashinfer_version()));
}

}  // namespace

v1::Finding& ReportUnwritable(SubjectContext& context, const std::string& folder,
                              const std::string& writer, Severity severity) {
  const facts::Subject& subject = context.subject;
  const bool is_confined = IsReadOnlyForUnit(subject, ThroughLinks(folder));
  // What runs before the service may make the folder, or mount something there.
  if (subject.unit().has_preparation()) severity = kWarning;
  return context.findings.Add(
      severity, FindingId::kServiceHost, folder,
      Format("{} must write {}, and cannot", writer, folder),
      is_confined
          ? Format("{} makes it read-only, by ProtectSystem, ProtectHome, ReadOnlyPaths or "
                   "DynamicUser.",
                   subject.name())
          : Format("The user {} may not write {}.", subject.user().name(), NearestExisting(folder)),
      is_confined ? "Add it to the unit's ReadWritePaths. For a cache, give the unit a "
                    "StateDirectory and set HOME to that."
                  : "Make it that user's. For a cache, you can also set HOME to a folder that is.");
}

void FindHostFaults(SubjectContext& context) {
  const facts::Subject& subject = context.subject;
  // Another root's /dev and users are not those that it will run with.
  if (subject.name().empty() || !subject.elves().empty() || context.job.foreign_root()) return;
  const int mark = context.findings.Mark();
  CheckSharedMemory(context);
  CheckLockedMemory(context);
  CheckCacheFolders(context);
  CheckCubinFolder(context);
  CheckDownloads(context);
  FindUnitFaults(context);
  context.findings.AddSummaryCheck(
      mark, CheckId::kServiceHost, subject.name(),
      "looked at its shared and locked memory, its caches and its downloads");
}

}  // namespace gpuform::agent
