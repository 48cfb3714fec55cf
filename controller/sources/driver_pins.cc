#include "controller/sources/driver_pins.h"

#include "common/version.h"

namespace gpuform::controller {
namespace {

bool IsEntryFor(const lock::Driver& entry, const lock::DriverRequest& request) {
  return entry.request().SerializeAsString() == request.SerializeAsString();
}

// `offers` must not be empty, and each must have a version.
std::string MostOfferedVersion(const std::vector<DriverOffer>& offers, bool prefer_newest) {
  struct Tally {
    size_t hosts = 0;
    // The sum of its places in the hosts' lists, negated so that more is better.
    int64_t preference = 0;
  };
  std::map<std::string, Tally> tallies;
  for (const DriverOffer& offer : offers) {
    int64_t place = 0;
    for (const std::string& version : offer.versions) {
      ++tallies[version].hosts;
      if (!prefer_newest) tallies[version].preference -= place++;
    }
  }
  const auto rank = [](const auto& entry) {
    return std::tuple(entry.second.hosts, entry.second.preference, Version::Of(entry.first));
  };
  return std::ranges::max_element(tallies, {}, rank)->first;
}

// The full versions of `wanted` among `versions`, each once. They come from a node, and go into the
// lock.
Strings FittingVersions(const Strings& versions, const Version& wanted) {
  Strings fitting;
  for (const std::string& text : versions) {
    const Version version = Version::Of(text);
    if (version.size() > 1 && version.StartsWith(wanted)) AddOnce(fitting, text);
  }
  return fitting;
}

}  // namespace

lock::DriverRequest DriverRequestOf(const v1::Driver& driver) {
  lock::DriverRequest request;
  request.set_version(driver.wanted());
  request.set_source(Lower(v1::Driver::Source_Name(driver.source())));
  request.set_proprietary(driver.proprietary());
  return request;
}

bool NamesPackagedBranch(const v1::Stack& stack) {
  return stack.has_driver() && stack.driver().source() == v1::Driver::PACKAGES &&
         stack.driver().version().empty();
}

const lock::Driver* FindDriverPin(const lock::File& lock, const lock::DriverRequest& request,
                                  const std::string& host) {
  const lock::Driver* usual = nullptr;
  for (const lock::Driver& entry : lock.drivers()) {
    if (!IsEntryFor(entry, request)) continue;
    if (Contains(entry.hosts(), host)) return &entry;
    if (entry.hosts().empty()) usual = &entry;
  }
  return usual;
}

void KeepDriverPins(const lock::File& old, const std::vector<StackSpec>& stacks, bool keep_unused,
                    lock::File& lock) {
  for (const lock::Driver& entry : old.drivers()) {
    const auto asks_for_it = [&](const StackSpec& spec) {
      return IsEntryFor(entry, DriverRequestOf(spec.stack.driver()));
    };
    if (keep_unused || Any(stacks, asks_for_it)) *lock.add_drivers() = entry;
  }
}

void AskForNewestDrivers(const std::vector<StackSpec>& stacks, lock::File& lock) {
  for (const StackSpec& spec : stacks) {
    const lock::DriverRequest request = DriverRequestOf(spec.stack.driver());
    if (NamesPackagedBranch(spec.stack) && FindDriverPin(lock, request) == nullptr)
      *lock.add_drivers()->mutable_request() = request;
  }
}

std::string UnpinnedBranch(const lock::File& lock, const std::vector<StackSpec>& stacks) {
  for (const StackSpec& spec : stacks) {
    if (!NamesPackagedBranch(spec.stack)) continue;
    const lock::Driver* pin = FindDriverPin(lock, DriverRequestOf(spec.stack.driver()));
    if (pin == nullptr || pin->version().empty()) return spec.stack.driver().wanted();
  }
  return "";
}

void PinOfferedDrivers(const lock::DriverRequest& request, std::vector<DriverOffer> offers,
                       lock::File& lock) {
  for (DriverOffer& offer : offers)
    offer.versions = FittingVersions(offer.versions, Version::Of(request.version()));
  std::erase_if(offers, [](const DriverOffer& offer) { return offer.versions.empty(); });
  if (offers.empty()) return;

  auto& entries = *lock.mutable_drivers();
  const auto is_upgrade_mark = [&](const lock::Driver& entry) {
    return IsEntryFor(entry, request) && entry.version().empty();
  };
  const bool prefer_newest = Any(entries, is_upgrade_mark);
  entries.erase(std::remove_if(entries.begin(), entries.end(), is_upgrade_mark), entries.end());

  for (bool is_usual = true; !offers.empty(); is_usual = false) {
    lock::Driver& entry = *entries.Add();
    *entry.mutable_request() = request;
    entry.set_version(MostOfferedVersion(offers, prefer_newest));
    const auto is_served = [&](const DriverOffer& offer) {
      return Contains(offer.versions, entry.version());
    };
    for (const DriverOffer& offer : offers) {
      if (!is_usual && is_served(offer)) entry.add_hosts(offer.host);
    }
    std::erase_if(offers, is_served);
  }
}

}  // namespace gpuform::controller
