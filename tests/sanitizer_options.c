// Linked into every program of a sanitized build. The agent and its children run with clean
// environments, so no variable could carry these. tools/sanitize gathers the reports.
#define REPORT "log_path=/var/tmp/gpuform-sanitizer"

// Debian's protobuf and libstdc++ do not mark their containers, and the fault tests preload.
// Looking for twice-defined globals takes a fifth of each start.
const char* __asan_default_options(void) {
  return REPORT ":detect_container_overflow=0:verify_asan_link_order=0:detect_odr_violation=0";
}

const char* __ubsan_default_options(void) { return REPORT ":print_stacktrace=1"; }

const char* __tsan_default_options(void) { return REPORT; }
