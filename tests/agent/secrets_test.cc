#include "agent/host/secrets.h"

#include <gmock/gmock.h>

namespace gpuform::agent {
namespace {

TEST(Secrets, ThoseInUrlsAndRequestsAreHidden) {
  for (const char* said : {"cannot get https://example.com/m.bin?token=Zq7x: 403",
                           "url='https://example.com/m.bin?a=1&X-Amz-Signature=Zq7x'",
                           "GET /generate?token=Zq7x HTTP/1.1", "GET /a?b=1&api_key=Zq7x",
                           "https://me:Zq7x==@example.com/", "Authorization: Bearer Zq7x"}) {
    EXPECT_THAT(HideSecrets(said), testing::Not(testing::HasSubstr("Zq7x")));
  }
  EXPECT_EQ(HideSecrets("loaded 3 shards from https://example.com/m"),
            "loaded 3 shards from https://example.com/m");
}

}  // namespace
}  // namespace gpuform::agent
