// What to tell someone who has no certificate of a fleet that exists.
#pragma once

namespace gpuform::controller {

// It does not suggest `gpuform init`, which would start another fleet.
inline constexpr char kAskForCertificate[] =
    "To work on an existing fleet, ask whoever holds its authority for a certificate "
    "(`gpuform cert issue NAME --role operator`), and put the three files in tls/ of an empty "
    "state folder (GPUFORM_STATE).";

}  // namespace gpuform::controller
