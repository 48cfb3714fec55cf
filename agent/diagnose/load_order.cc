// Finds a package that breaks torch if it is imported first. The loader keeps the first file that
// it gets for a soname, so each of two packages can work alone and not after the other.
#include "agent/diagnose/subject_faults.h"
#include "common/components.h"

namespace gpuform::agent {

void CheckOrderWithTorch(SubjectContext& context, const LoadAttempt& alone,
                         const ProcessImage& torch) {
  const Distribution* torch_package = context.python.Find("torch");
  for (const int index : alone.load.closure) {
    const LoadedFile& first = alone.File(index);
    const std::string soname = first.binary == nullptr ? "" : first.binary->elf.soname();
    const int own = IsCudaLibrary(soname) ? torch.Find(soname) : -1;
    if (torch_package == nullptr || own < 0 || torch.files()[own].binary == first.binary) continue;
    const Binary& wanted = *torch.files()[own].binary;
    // Something that torch takes from its own copy, and that the other lacks.
    std::string lacking;
    for (const LoadedFile& file : torch.files()) {
      if (file.binary == nullptr || !Contains(file.needs, own)) continue;
      const auto symbol = std::ranges::find_if(file.binary->imports(), [&](const ElfSymbol& one) {
        return !one.weak && wanted.elf.Defines(one) && !first.binary->elf.Defines(one);
      });
      if (symbol != file.binary->imports().end()) lacking = symbol->name;
    }
    if (lacking.empty()) continue;
    const std::string other = context.Owner(alone.root);
    v1::Finding& finding = context.findings.Add(
        kWarning, FindingId::kLoaderShadowed, soname,
        Format("{} breaks {} if it is imported first", other, torch_package->Label()),
        Format(
            "They get different copies of {}, and the first one stays. {}, and that copy lacks {}.",
            soname, WhyPicked(context, first), lacking),
        Format("Import torch before {}. Or: {}", other,
               HowToAvoidCopy(context, first, wanted.real)));
    AddFileDetail(finding, "wins", first.path);
    AddFileDetail(finding, "good", wanted.real);
  }
}

}  // namespace gpuform::agent
