// OpenSSH's own `ssh -G` is the judge.
#include <map>

#include "controller/ssh/target.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

constexpr char kConfig[] = R"(
# Comments and blank lines.
Host gpu?? !gpu13
  HostName %h.Example.com
  IdentityFile "/keys/with space"   # a comment
  port=2201
Host gpu1*
  User = teen
  Port 2202
  ProxyJump hop@gate:2022,inner
  Include SCRATCH/more/*.conf
Host direct
  ProxyJump none
Match originalhost lab,other !user nobody
  ProxyCommand nc -X 5 example.com 22
  IdentitiesOnly yes
Match host *.example.com user teen
  HostKeyAlias fleet
  ConnectTimeout 1m30s
Match exec "test %n = lab"
  User tested
Match final host gpu01.example.com
  ServerAliveInterval 7
  HostName too.late.example.com
Host [a] *.example.com
  ServerAliveCountMax 9
Match all
  User fallback
  IdentityFile /keys/last
  ProxyJump usual
  UserKnownHostsFile /known/one "/known/t w o"
  StrictHostKeyChecking accept-new
  ConnectTimeout 5
Match final
  ServerAliveInterval 11
)";

TEST(SshConfig, AgreesWithSsh) {
  const Scratch scratch;
  scratch.Write("more/a.conf", "Compression yes\nHost gpu12 lab\n  IdentityFile /keys/twelve\n");
  std::string text = kConfig;
  text.replace(text.find("SCRATCH"), 7, Parent(scratch.Path("more")));
  const std::string path = scratch.Write("config", text);
  const std::vector<ConfigFile> files = Must(LoadSshConfig(path));
  for (const std::string name :
       {"gpu01", "gpu12", "gpu13", "gpu100", "GPU02", "lab", "direct", "a"}) {
    SCOPED_TRACE(name);
    std::map<std::string, std::string> judge;
    for (const std::string& line : Split(Must(Tool({"ssh", "-G", "-F", path, name})), "\n")) {
      std::string& value = judge[line.substr(0, line.find(' '))];
      value += (value.empty() ? "" : " ") + line.substr(line.find(' ') + 1);
    }
    const SshTarget ours = Must(ResolveTarget({name}, {}, files));
    EXPECT_EQ(ours.hostname, judge["hostname"]);
    EXPECT_EQ(ours.user, judge["user"]);
    EXPECT_EQ(std::to_string(ours.port), judge["port"]);
    EXPECT_EQ(Join(ours.identities, " "), judge["identityfile"]);
    EXPECT_EQ(ours.identities_only, judge["identitiesonly"] == "yes");
    EXPECT_EQ(ours.proxy_jump, judge["proxyjump"]);
    EXPECT_EQ(ours.proxy_command, judge["proxycommand"]);
    EXPECT_EQ(ours.host_key_alias, judge["hostkeyalias"]);
    EXPECT_EQ(Join(ours.user_known_hosts, " "), judge["userknownhostsfile"]);
    EXPECT_EQ(ours.strictness, judge["stricthostkeychecking"]);
    EXPECT_EQ(std::to_string(ours.connect_seconds), judge["connecttimeout"]);
    EXPECT_EQ(std::to_string(ours.alive_seconds), judge["serveraliveinterval"]);
    EXPECT_EQ(std::to_string(ours.alive_count), judge["serveralivecountmax"]);
  }
}

// Builds of ssh differ on this, so it is judged by ssh_config(5).
TEST(SshConfig, NoJumpShutsOutALaterProxyCommand) {
  const Scratch scratch;
  const std::vector<ConfigFile> files = Must(LoadSshConfig(scratch.Write(
      "config", "Host direct\n ProxyJump none\nHost *\n ProxyCommand nc example.com 22\n")));
  EXPECT_EQ(Must(ResolveTarget({"direct"}, {}, files)).proxy_command, "");
  EXPECT_EQ(Must(ResolveTarget({"other"}, {}, files)).proxy_command, "nc example.com 22");
}

TEST(SshConfig, NamesWhatIsWrong) {
  const Scratch scratch;
  const auto said = [&](const std::string& text) {
    const auto files = LoadSshConfig(scratch.Write("config", text));
    return files.ok() ? Said(ResolveTarget({"a"}, {}, *files)) : Said(files);
  };
  EXPECT_THAT(said("\nPort 99999"), HasSubstr("config:2: '99999' is no value for port"));
  EXPECT_THAT(said("User"), HasSubstr("User has no value"));
  EXPECT_THAT(said("Match host"), HasSubstr("needs a value"));
  EXPECT_THAT(said("IdentityFile /%z%"), HasSubstr("the token %z"));
  EXPECT_THAT(said("Include " + scratch.Path("config")), HasSubstr("circle"));
}

}  // namespace
}  // namespace gpuform::controller
