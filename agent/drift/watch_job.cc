#include "agent/drift/watch_job.h"

#include <sys/resource.h>
#include <unistd.h>

#include "agent/drift/automatic_repair.h"
#include "agent/drift/hash_scan.h"
#include "agent/drift/node_scan.h"
#include "agent/host/log.h"
#include "common/text.h"

namespace gpuform::agent {

int ServeWatchJob(const Layout& layout) {
  watch::Job job;
  if (!job.ParseFromFileDescriptor(STDIN_FILENO)) return 2;
  if (job.logs()) StartLogging();
  watch::Answer answer;
  if (job.kind() == watch::Job::HASH_SCAN) {
    // The kernel derives the disk priority from the nice value, so this lowers both.
    setpriority(PRIO_PROCESS, 0, 19);
    const Records records = Store::Read(layout.Database()).value_or(Records());
    answer.set_found_damage(FindSilentDamage(layout, records, job.mebibytes_per_second()));
  } else if (job.kind() == watch::Job::REPAIR) {
    answer.mutable_state()->set_repair_trouble(Printable(MessageOf(RepairDrift(layout))));
  } else {
    answer = ScanNode(layout, job);
  }
  return answer.SerializeToFileDescriptor(STDOUT_FILENO) ? 0 : 1;
}

}  // namespace gpuform::agent
