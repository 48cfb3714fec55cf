#include "common/url.h"

#include <gtest/gtest.h>

namespace gpuform {
namespace {

TEST(Url, OnlyThePlaceIsShown) {
  EXPECT_EQ(RedactUrl("https://me:p@ss@example.com/simple?token=1"), "https://example.com/simple");
  EXPECT_EQ(RedactUrl("file:///srv/a@b"), "file:///srv/a@b");
}

TEST(Url, NoPartIsShownWhereAnyCouldBeTheLogin) {
  for (const char* url :
       {"https://example.com/a?user=me@example.com&token=1", "https://me:a/b?c@example.com/a",
        "https://me:1234#x@example.com", "https://[::1]/a?u=me@secret"}) {
    EXPECT_EQ(RedactUrl(url), "https://(hidden)") << url;
  }
  EXPECT_EQ(UrlWithoutSecrets("https://example.com/a?user=me@example.com"),
            "https://example.com/a");
}

TEST(Url, AnAtSignAfterASlashMayEndALoginOrBeInThePath) {
  EXPECT_EQ(RedactUrl("https://me:p@ss/w@example.com/a?token=1"), "https://(hidden)@example.com/a");
  EXPECT_EQ(RedactUrl("file:///srv/a,https://me:pw@example.com/a"),
            "file://(hidden)@example.com/a");
  EXPECT_EQ(RedactUrl("https://(hidden)@Release/a"), "https://(hidden)@Release/a");
  EXPECT_EQ(UrlWithoutSecrets("https://me:pw@example.com/cu130@Release/simple"),
            "https://example.com/cu130@Release/simple");
}

TEST(Url, ANameGoesBeforeTheQuery) {
  EXPECT_EQ(UrlBelow("https://example.com/a?sig=b/c", "d"), "https://example.com/a/d?sig=b/c");
  EXPECT_EQ(UrlBelow("https://example.com/a/", ""), "https://example.com/a/");
}

TEST(Url, OneOnLoopbackIsTakenApart) {
  const LoopbackUrl named =
      ParseLoopbackUrl("http://LocalHost:30000?k=1#x").value_or(LoopbackUrl());
  EXPECT_EQ(named.addresses, (Strings{"127.0.0.1", "::1"}));
  EXPECT_EQ(named.port, "30000");
  EXPECT_EQ(named.path, "/?k=1");
  const LoopbackUrl bare = ParseLoopbackUrl("http://[::1]").value_or(LoopbackUrl());
  EXPECT_EQ(bare.addresses, Strings{"::1"});
  EXPECT_EQ(bare.port, "80");
  EXPECT_EQ(bare.path, "/");
}

TEST(Url, NothingElseCountsAsLoopback) {
  for (const char* url :
       {"https://localhost/", "http://example.com/", "http://127.0.0.1.example.com/",
        "http://127.0.0.1@example.com/", "http://127.0.0.1:80@example.com/", "http://me@localhost/",
        "http://127.0.0.256/", "http://127.0.0.010/", "http://localhost:0/",
        "http://localhost:65536/", "http://localhost/a b", "http://localhost/\r\nHost: a",
        "http://"}) {
    EXPECT_FALSE(ParseLoopbackUrl(url)) << url;
  }
}

}  // namespace
}  // namespace gpuform
