#include "controller/sources/python_locker.h"

#include "controller/sources/python_request.h"

namespace gpuform::controller {
namespace {

bool Settles(const lock::Python* answer, const Platforms& needed) {
  return answer != nullptr && !Any(needed, [&](const std::string& name) {
           const lock::PythonPlatform* platform = FindPlatform(answer, name);
           return platform == nullptr || platform->deferred();
         });
}

// The answer whose pins an environment keeps: its own, else the last for the same name.
const lock::Python* Predecessor(const lock::File& old, const lock::PythonRequest& request) {
  const lock::Python* found = nullptr;
  for (const lock::Python& was : old.python()) {
    if (was.request().SerializeAsString() == request.SerializeAsString()) return &was;
    if (was.request().name() == request.name()) found = &was;
  }
  return found;
}

}  // namespace

std::vector<PythonSpec> EnvironmentsToLock(const StackSpec& stack) {
  std::vector<PythonSpec> specs;
  for (int i = 0; i < stack.stack.python_size(); ++i) {
    if (!stack.stack.python(i).as_found()) specs.push_back(stack.python[i]);
  }
  return specs;
}

StatusOr<const lock::Python*> FindAnswer(const lock::File& lock, const PythonSpec& spec,
                                         const Cache& cache) {
  ASSIGN_OR_RETURN(const lock::PythonRequest request, RequestOf(spec, cache));
  const lock::Python* answer = Predecessor(lock, request);
  const bool fits = answer != nullptr &&
                    answer->request().SerializeAsString() == request.SerializeAsString() &&
                    LocalWheelsUnchanged(*answer, spec, cache);
  return fits ? answer : nullptr;
}

StatusOr<bool> LockAnswersPython(const lock::File& lock, const std::vector<StackSpec>& stacks,
                                 const Platforms& needed, const Cache& cache) {
  for (const StackSpec& stack : stacks) {
    for (const PythonSpec& spec : EnvironmentsToLock(stack)) {
      ASSIGN_OR_RETURN(const lock::Python* answer, FindAnswer(lock, spec, cache));
      if (!Settles(answer, needed)) return false;
    }
  }
  return true;
}

Status LockPython(const lock::File& old, const std::vector<StackSpec>& stacks,
                  const Platforms& needed, bool keep_unused, Sources& sources, lock::File& lock) {
  // By request, so that the order of the hosts does not show in the lock.
  std::map<std::string, lock::Python> answers;
  for (const StackSpec& stack : stacks) {
    for (const PythonSpec& spec : EnvironmentsToLock(stack)) {
      ASSIGN_OR_RETURN(const lock::PythonRequest request, RequestOf(spec, sources.cache()));
      if (answers.contains(request.SerializeAsString())) continue;
      ASSIGN_OR_RETURN(const lock::Python* fitting, FindAnswer(old, spec, sources.cache()));
      auto answer = Settles(fitting, needed) ? *fitting
                                             : AnswerPython(spec, Predecessor(old, request),
                                                            fitting != nullptr, needed, sources);
      if (!answer.ok()) return Error(answer.status()).In(spec.where);
      answers[request.SerializeAsString()] = *std::move(answer);
    }
  }
  // Those of `old` keep their order, and so the newest answer for a name is the last.
  for (const lock::Python& was : old.python()) {
    const auto answer = answers.extract(was.request().SerializeAsString());
    if (answer || keep_unused) *lock.add_python() = answer ? answer.mapped() : was;
  }
  for (const auto& [request, answer] : answers) *lock.add_python() = answer;
  return OkStatus();
}

}  // namespace gpuform::controller
