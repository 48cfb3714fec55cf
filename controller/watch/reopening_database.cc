#include "controller/watch/reopening_database.h"

#include "controller/records/schema.h"

namespace gpuform::controller {
namespace {

class ReopeningSql final : public Sql {
 public:
  explicit ReopeningSql(std::string url) : url_(std::move(url)) {}

  const std::string& name() const override { return name_; }
  // Only a row that has been read can be damaged, so the database has been opened.
  Error Damaged(const std::string& what) const override { return sql_->Damaged(what); }

  Status Atomically(const std::function<Status()>& body) override {
    return Use([&] { return sql_->Atomically(body); });
  }
  Status Consistently(const std::function<Status()>& body) override {
    return Use([&] { return sql_->Consistently(body); });
  }

 private:
  Status Run(const std::string& sql, const Values& values, const RowHandler& on_row) override {
    return Use([&] { return sql_->Execute(sql, values, on_row); });
  }

  Status Use(const std::function<Status()>& call) {
    if (in_call_) return call();
    if (!works_) {
      ASSIGN_OR_RETURN(sql_, OpenSharedDatabase(url_));
      name_ = sql_->name();
    }
    in_call_ = true;
    Status result = call();
    in_call_ = false;
    works_ = result.ok();
    return result;
  }

  const std::string url_;
  std::string name_;
  std::unique_ptr<Sql> sql_;
  bool works_ = false;
  bool in_call_ = false;
};

}  // namespace

std::unique_ptr<Sql> ReopeningDatabase(std::string url) {
  return std::make_unique<ReopeningSql>(std::move(url));
}

}  // namespace gpuform::controller
